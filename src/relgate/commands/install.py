"""relgate install: installing the envs that a run would use, and running nothing."""

from relgate.backends.base import get_backend
from relgate.candidate import wheels
from relgate.config import Project, RegionMode, VenvRole
from relgate.envs import lockfiles, venvs
from relgate.errors import Undecidable, check_choice
from relgate.plan import model
from relgate.plan.builder import RunOptions
from relgate.plan.model import RELEASE
from relgate.report import terminal
from relgate.text import listed


def install(project: Project, options: RunOptions) -> None:
    """Install each venv unless it is intact. This makes no plan, so it needs no credentials."""
    given = options.planned
    if options.plan_file:
        given = model.load(options.plan_file).options.overridden_by(given, backend=options.backend_given)
    envs = _envs(project, options)
    # A CI job installs one env, though its plan has the wheels of all.
    for_runtimes = [(env, path) for env, path in given.wheels if env in envs or not options.plan_file]
    found = wheels.examine(project, envs, sdk=given.sdk, runtime=for_runtimes)
    with_local_suite = {
        env
        for suite in project.gate.suites.values()
        if suite.regions is RegionMode.NONE
        for env in suite.envs
    }
    for env in envs:
        venvs.remove_changed(project, env, terminal.echo)
        has_runtime = get_backend(given.backend).runs_jobs_here or env in with_local_suite
        for role in VenvRole if has_runtime else [VenvRole.SDK]:
            _install_venv(project, env, role, [file for file in found if file.is_for(env, role)])
    terminal.echo(f"Installed: {listed(envs, limit=len(envs)) or 'nothing, since no suite has an env'}.")


def _envs(project: Project, options: RunOptions) -> list[str]:
    if options.scope != RELEASE:
        project.check_suite(options.scope)
    for env in options.selection.envs:
        check_choice(env, project.gate.envs, f'--env: gate.toml has no env "{env}".')
    suites = project.gate.suites if options.scope == RELEASE else [options.scope]
    in_use = dict.fromkeys(env for suite in suites for env in project.default_envs(suite))
    return options.selection.envs or list(in_use)


def _install_venv(project: Project, env: str, role: VenvRole, found: list[wheels.WheelFile]) -> None:
    if why := lockfiles.why_stale(project.lock_path(env, role), project.gate.envs[env].python):
        raise Undecidable(why)
    moved = wheels.pins_moved_by_sdk(project, env, found[0]) if found and role is VenvRole.SDK else {}
    venv = venvs.locate(project, env, role, {str(file.path): file.wheel.sha256 for file in found}, moved)
    venv.restore_rewritten_data()
    with venvs.in_use(venv):
        venvs.install(venv, terminal.echo)
