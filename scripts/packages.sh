# shellcheck shell=bash
# Sourced by the scripts that need system packages.

# Looks where the testkit looks.
have_postgres() {
    local folders folder
    IFS=: read -ra folders <<<"$PATH"
    for folder in /usr/lib/postgresql/*/bin "${folders[@]}"; do
        if [[ -x $folder/initdb && -x $folder/postgres && -x $folder/psql ]]; then
            return 0
        fi
    done
    return 1
}

have() {
    PATH=$PATH:/usr/sbin command -v "$1" >/dev/null
}

as_root() {
    if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

# Installs Debian packages, or says what to install and fails. A subshell, so
# that its trap is its own.
install_packages() (
    if ! command -v apt-get >/dev/null; then
        echo "Missing (by their Debian names): $*" >&2
        echo "Install them with your package manager, put the programs on PATH, and run this again." >&2
        exit 1
    fi
    if ((EUID != 0)) && ! command -v sudo >/dev/null; then
        echo "Missing: $*. As root, run: apt-get install $*" >&2
        exit 1
    fi
    echo "Installing: $*" >&2

    lent=()
    trap 'as_root rm -f "${lent[@]}"' EXIT
    # Writes a system file for the length of the install, unless the system has its own.
    lend() {
        if [[ ! -e $1 ]]; then
            lent+=("$1")
            printf '%b\n' "$3" | as_root install -D -m "$2" /dev/stdin "$1"
        fi
    }
    # Debian would otherwise start each server now and at every boot.
    lend /usr/sbin/policy-rc.d 755 '#!/bin/sh\nexit 101'
    services=()
    for package; do
        # A package that is there already is its owner's to run.
        if dpkg -s "$package" &>/dev/null; then continue; fi
        case $package in
        postgresql)
            lend /etc/postgresql-common/createcluster.d/tickonce-tests.conf 644 'create_main_cluster = false'
            ;;
        pgbouncer | redis-server) services+=("$package") ;;
        etcd-server) services+=(etcd) ;;
        esac
    done

    # One unreachable source fails the update, though the packages may come from another.
    as_root apt-get update -qq || true
    as_root env DEBIAN_FRONTEND=noninteractive \
        apt-get install -y -qq --no-install-recommends -o DPkg::Lock::Timeout=120 "$@"
    for service in "${services[@]}"; do
        as_root update-rc.d "$service" disable
    done
)

# Where the testkit looks. Under root the servers run as nobody, who cannot enter root's home.
cache=${XDG_CACHE_HOME:-$HOME/.cache}
if ((EUID == 0)); then cache=/var/cache; fi

# Installs Python packages into a virtual environment of the given name.
install_venv() {
    local folder=$cache/tickonce/$1
    shift
    if [[ -e $folder/installed && -x $folder/bin/python ]]; then return; fi
    python3 -c 'import ensurepip' 2>/dev/null || install_packages python3-venv
    echo "Installing: $* in $folder" >&2
    python3 -m venv --clear "$folder"
    "$folder/bin/pip" install --quiet --disable-pip-version-check "$@"
    touch "$folder/installed"
}

# Installs packages from conda-forge into a folder of the given name.
install_conda() {
    local folder=$cache/tickonce/$1
    shift
    if [[ -e $folder/installed ]]; then return; fi
    if ! command -v micromamba >/dev/null; then
        echo "Missing: micromamba, which installs $* from conda-forge." >&2
        echo "Install it (macOS: brew install micromamba), put it on PATH, and run this again." >&2
        return 1
    fi
    echo "Installing: $* in $folder" >&2
    (
        umask 022
        # Whatever is there was left by an install that did not finish.
        rm -rf "$folder"
        micromamba create --yes --quiet --root-prefix "$cache/tickonce/micromamba" --prefix "$folder" \
            --override-channels --channel conda-forge "$@"
        touch "$folder/installed"
    )
}

# Debian has only MariaDB.
install_mysql() {
    install_conda mysql-8.4 mysql-server=8.4 mysql-client=8.4
}

install_pyxxl() {
    install_venv pyxxl-0.4.8 pyxxl==0.4.8
}

# shellcheck disable=SC2034
linters=$cache/tickonce/ruff-0.17.8-mypy-2.5.0/bin

install_python_linters() {
    install_venv ruff-0.17.8-mypy-2.5.0 ruff==0.17.8 mypy==2.5.0
}
