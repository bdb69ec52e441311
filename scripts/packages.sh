# shellcheck shell=bash
# Sourced by the scripts that need system packages.

as_root() {
    if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

# Installs Debian packages, or says what to install and fails. A subshell, so
# that its trap is its own.
install_packages() (
    if ! command -v apt-get >/dev/null; then
        echo "Missing: $*. Install with your package manager, put the programs on PATH, and run this again." >&2
        echo "  macOS:  brew install ${*/faketime/libfaketime}" >&2
        fedora=("${@/postgresql/postgresql-server}")
        fedora=("${fedora[@]/shellcheck/ShellCheck}")
        echo "  Fedora: dnf install ${fedora[*]/faketime/libfaketime}" >&2
        exit 1
    fi
    if ((EUID != 0)) && ! command -v sudo >/dev/null; then
        echo "Missing: $*. As root, run: apt-get install $*" >&2
        exit 1
    fi
    echo "Installing: $*" >&2

    if [[ " $* " == *" postgresql "* ]]; then
        # Debian would otherwise create a system server, and start it now and at every boot.
        no_cluster=/etc/postgresql-common/createcluster.d/tickonce-tests.conf
        trap 'as_root rm -f "$no_cluster"' EXIT
        as_root mkdir -p "${no_cluster%/*}"
        echo 'create_main_cluster = false' | as_root tee "$no_cluster" >/dev/null
    fi

    # One unreachable source fails the update, though the packages may come from another.
    as_root apt-get update -qq || true
    as_root env DEBIAN_FRONTEND=noninteractive \
        apt-get install -y -qq --no-install-recommends -o DPkg::Lock::Timeout=120 "$@"
)
