"""Where a machine usually keeps its secrets, and the files through which code gets run outside a sandbox."""

import os
import pwd
import sys
import sysconfig
from contextlib import suppress
from pathlib import Path

import agent_reach

_USER_SECRETS = """
.ssh .aws .azure .kube .gnupg .docker .oci .gsutil .boto .s3cfg .aliyun .terraform.d .terraformrc .pulumi
.vault-token .password-store .pki .mozilla .thunderbird .Xauthority .netrc .git-credentials .env
.pgpass .pg_service.conf .postgresql .my.cnf .mylogin.cnf .npmrc .yarnrc.yml .pypirc .gem/credentials
.cargo/credentials .cargo/credentials.toml .m2/settings.xml .gradle/gradle.properties .cache/huggingface/token
.bash_history .zsh_history .python_history .psql_history .mysql_history
.local/share/keyrings .local/share/agent-reach
""".split()  # noqa: SIM905
_CONFIG_SECRETS = """
gcloud gh glab-cli hub git/credentials rclone sops op doctl helm containers google-chrome chromium
""".split()  # noqa: SIM905
# Sockets among them take orders: a container engine or a service manager runs anything for whoever asks.
_MACHINE_SECRETS = """
/etc/shadow /etc/shadow- /etc/gshadow /etc/gshadow- /etc/krb5.keytab /etc/ssl/private /etc/pki/tls/private
/etc/ssh/ssh_host_rsa_key /etc/ssh/ssh_host_ecdsa_key /etc/ssh/ssh_host_ed25519_key /etc/letsencrypt
/etc/kubernetes /run/secrets /var/run/secrets /run/credentials /run/docker.sock /run/docker /run/containerd
/run/podman /run/crio /run/libvirt /run/snapd.socket /run/dbus /run/systemd /run/user
""".split()  # noqa: SIM905
_SECRET_VARIABLES = """
KUBECONFIG GOOGLE_APPLICATION_CREDENTIALS CLOUDSDK_CONFIG AZURE_CONFIG_DIR GNUPGHOME DOCKER_CONFIG DOCKER_HOST
NETRC SSH_AUTH_SOCK XDG_RUNTIME_DIR
""".split()  # noqa: SIM905
# They often export tokens, too.
_PROFILES = """
.profile .bashrc .bash_profile .bash_login .bash_logout .bash_aliases .zshenv .zprofile .zshrc .zlogin
.cshrc .tcshrc .xprofile .xsessionrc .pam_environment .config/fish .config/environment.d
""".split()  # noqa: SIM905
_USER_STARTUP = """
.config/systemd .config/autostart .config/git .gitconfig .forward
.local/share/systemd .local/bin .local/lib bin
""".split()  # noqa: SIM905
_MACHINE_STARTUP = ("/boot", "/var/spool/cron", "/var/spool/at")
# Open although the folder above them is closed: names, users and the log are reached through them.
SERVICES = ("/run/systemd/resolve", "/run/systemd/userdb", "/run/systemd/journal")
# What any program needs to read in order to run.
SYSTEM = """
/usr /bin /sbin /lib /lib32 /lib64 /etc /proc /sys /nix/store /run/resolvconf /run/nscd
""".split()  # noqa: SIM905
_INSTALLED = ("site-packages", "dist-packages")
DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom")
# Semaphores are files there. The gateway keeps nothing in it under a name.
SHARED_MEMORY = "/dev/shm"


def secrets() -> list[Path]:
    """Only those that are there, as no file can be made beside a closed one."""
    homes = _user_homes()
    configs = [*(home / ".config" for home in homes), *_named_by("XDG_CONFIG_HOME")]
    places = [
        *(home / name for home in homes for name in _USER_SECRETS),
        *(config / name for config in configs for name in _CONFIG_SECRETS),
        *map(Path, _MACHINE_SECRETS),
        *(path for variable in _SECRET_VARIABLES for path in _named_by(variable)),
    ]
    with suppress(OSError):
        places += (path for path in Path.cwd().glob(".env*") if path.is_file())
    profiles = [home / name for home in homes for name in _PROFILES]
    return [*filter(os.path.lexists, places), *profiles]


def startup() -> list[Path]:
    """What the machine or the user runs of its own accord."""
    places = [*map(Path, (*SYSTEM, *_MACHINE_STARTUP, sys.base_prefix)), *programs()]
    places += _named_by("LD_LIBRARY_PATH")
    own = [home / name for home in _user_homes() for name in _USER_STARTUP]
    # A module that was put where Python looks, as in the working folder of `python -m`, would be imported.
    searched = [Path(each).absolute() for each in sys.path if not each.endswith(_INSTALLED)]
    for folder in set(searched).difference(gateway_code()):
        own += (folder / "sitecustomize.py", *folder.glob("*.py"))
    return [*filter(os.path.lexists, places), *own]


def programs() -> list[Path]:
    return _named_by("PATH")


def gateway_code() -> list[Path]:
    installed = [path for path in sys.path if path.endswith(_INSTALLED)]
    environment = [sys.prefix] if sys.prefix != sys.base_prefix else []
    places = (sys.executable, sysconfig.get_path("stdlib"), *environment, *agent_reach.__path__, *installed)
    return list(map(Path, places))


def _user_homes() -> set[Path]:
    homes = set(_named_by("HOME"))
    with suppress(KeyError):  # A container may run it under a number that has no name.
        homes.add(Path(pwd.getpwuid(os.geteuid()).pw_dir))
    return homes


def _named_by(variable: str) -> list[Path]:
    paths = os.environ.get(variable, "").removeprefix("unix://").split(os.pathsep)
    return [Path(path) for path in paths if path.startswith("/") and not path.startswith("//")]
