"""The candidate is what is being released: the source, and the wheels and images that were given."""

from msgspec import Struct, field

from relgate.config import VenvRole

Snapshot = dict[str, str]  # The hash of each source file, by its path relative to the project's root.


class Wheel(Struct, frozen=True, kw_only=True):
    file: str
    sha256: str
    package: str
    version: str
    role: VenvRole = field(name="half")  # The venv that it is installed in.
    envs: list[str]
    modules: list[str] = []  # Its outermost modules and packages. The first release did not record them.
    is_metapackage: bool = False  # Whether it is SDK 3's `sagemaker`, whose code is in other wheels.
    extras: list[str] = []
    importable: bool = False  # Whether it is in the sdk venv too, besides the runtime.

    def is_in(self, env: str, role: VenvRole) -> bool:
        return env in self.envs and (self.role is role or self.importable)


class OtherVersion(Struct, frozen=True):
    """A venv that holds another version of a package than the one that is to be released."""

    env: str
    role: VenvRole
    has: str
    remedy: str
    # Unless gate.toml names the wheel, the sdk venv may have the package only as a tool for the tests.
    blocks: bool = True

    def __str__(self) -> str:
        return f"The venv {self.env} ({self.role}) has {self.has}."


class Image(Struct, frozen=True, kw_only=True):
    name: str  # As it was given, with its placeholders.
    digest: str
    named: dict[str, str]  # The name in each region, with the placeholders filled.
    uris: dict[str, str]  # What the jobs of each region ask for, which has the digest.


class Candidate(Struct, frozen=True, kw_only=True):
    commit: str = ""
    uncommitted: list[str] = []
    git_error: str = ""  # Why it is not known whether the source is that of the commit.
    source: str = ""  # The hash of the snapshot.
    wheels: list[Wheel] = []
    untested_builds: list[str] = []  # The files of those versions that gate.toml matches, but no env gets.
    images: list[Image] = []

    @property
    def is_committed(self) -> bool:
        """Whether the source is known to be exactly that of the commit."""
        return bool(self.commit) and not self.uncommitted and not self.git_error

    def wheels_in(self, env: str, role: VenvRole) -> list[Wheel]:
        return [wheel for wheel in self.wheels if wheel.is_in(env, role)]
