"""relgate install: installing the envs that a run would use, and running nothing."""

from relgate import files
from relgate.backends.base import get_backend
from relgate.candidate import dependencies, wheels
from relgate.config import Project, RegionMode, VenvRole
from relgate.envs import installer, lockfiles, venvs
from relgate.errors import Undecidable, check_choice
from relgate.plan import model
from relgate.plan.builder import RunOptions
from relgate.plan.model import RELEASE
from relgate.report import terminal
from relgate.text import listed


def install(project: Project, options: RunOptions) -> None:
    """Install each venv unless it is intact. This makes no plan, so it needs no credentials."""
    plan = model.load(options.plan_file) if options.plan_file else None
    given = (
        plan.options.overridden_by(options.planned, backend=options.backend_given)
        if plan
        else options.planned
    )
    envs = _envs(project, options)
    # A CI job installs one env, though its plan has the wheels of all.
    for_runtimes = [(env, path) for env, path in given.wheels if env in envs or not plan]
    found = wheels.examine(project, envs, sdk=given.sdk_wheels, runtime=for_runtimes)
    with_local_suite = {
        env
        for suite in project.gate.suites.values()
        if suite.regions is RegionMode.NONE
        for env in suite.envs
    }
    for env in envs:
        venvs.remove_changed(project, env, terminal.echo)
        has_runtime = get_backend(given.backend).runs_jobs_here or env in with_local_suite
        roles = list(VenvRole) if has_runtime else [VenvRole.SDK]
        for role in roles:
            if why := lockfiles.why_stale(project.lock_path(env, role), project.gate.envs[env].python):
                raise Undecidable(why)
        if plan and env in plan.envs:
            pins = {role: plan.envs[env].beyond_lock(role) for role in roles}
        else:
            pins = dependencies.resolve(project, env, found)
        for role in roles:
            hashes = {str(file.path): file.wheel.sha256 for file in found if file.wheel.is_in(env, role)}
            _install_venv(venvs.locate(project, env, role, hashes, pins[role]))
    terminal.echo(f"Installed: {listed(envs, limit=len(envs)) or 'nothing, since no suite has an env'}.")


def _envs(project: Project, options: RunOptions) -> list[str]:
    if options.scope != RELEASE:
        project.check_suite(options.scope)
    for env in options.selection.envs:
        check_choice(env, project.gate.envs, f'--env: gate.toml has no env "{env}".')
    suites = project.gate.suites if options.scope == RELEASE else [options.scope]
    in_use = dict.fromkeys(env for suite in suites for env in project.default_envs(suite))
    return options.selection.envs or list(in_use)


def _install_venv(venv: venvs.Venv) -> None:
    venv.restore_rewritten_data()
    with venvs.in_use(venv):
        installer.install(venv, terminal.echo)
    terminal.echo(f"The Python of {venv} is {files.shown(venvs.link_for_editors(venv))}")
