# Paths and installing, shared by the scripts in this folder.
# shellcheck shell=bash disable=SC2034

set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
build=$root/build
cache=${STAIR_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/stair}
venv=$cache/venv
python=$venv/bin/python
jobs=$(nproc)
cd "$root"

say() {
    printf '==> %s\n' "$*" >&2
}

die() {
    printf 'error: %s\n' "$*" >&2
    exit 1
}

# Prints the comment that opens the running script, then exits with the status given.
usage() {
    sed -n '2,/^[^#]/s/^# \?//p' "$root/scripts/$(basename "$0")"
    exit "$1"
}

# Installs those of the named Debian packages that are missing.
need_packages() {
    local package missing=() as_root=()
    if ! command -v dpkg-query >/dev/null; then
        [ -n "${STAIR_SKIP_APT:-}" ] && return
        die "there is no apt here. Install the equivalents of: $*. Then set STAIR_SKIP_APT=1."
    fi
    for package; do
        [ "$(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] || missing+=("$package")
    done
    [ ${#missing[@]} -eq 0 ] || [ -n "${STAIR_SKIP_APT:-}" ] && return
    if [ "$(id -u)" -ne 0 ]; then
        command -v sudo >/dev/null || die "run this as root, then try again: apt-get install ${missing[*]}"
        as_root=(sudo)
    fi
    say "Installing with apt: ${missing[*]}"
    "${as_root[@]}" apt-get update -qq || say "apt-get update failed; trying the package lists at hand"
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
        -o DPkg::Lock::Timeout=300 "${missing[@]}" >/dev/null ||
        die "could not install: ${missing[*]}. On Debian 12, LLVM 22 is in the bookworm-security suite."
}

# Installs requirements/NAME.txt, for each NAME, into the virtual environment at the pinned versions.
need_python() {
    local name stamp wanted
    if ! "$python" -m pip --version >/dev/null 2>&1; then
        say "Creating a Python environment in $venv"
        python3 -m venv --clear "$venv"
    fi
    wanted=$(cat requirements/*.txt | sha256sum)
    for name; do
        stamp=$venv/installed-$name
        [ "$(cat "$stamp" 2>/dev/null)" = "$wanted" ] && continue
        say "Installing requirements/$name.txt into $venv"
        [ -x "$venv/bin/uv" ] || "$python" -m pip install -q -c requirements/pins.txt uv
        # uv is several times quicker, but does not read pip's settings for mirrors and certificates.
        "$venv/bin/uv" pip install -q -p "$python" -c requirements/pins.txt -r "requirements/$name.txt" ||
            "$python" -m pip install -q -c requirements/pins.txt -r "requirements/$name.txt"
        echo "$wanted" >"$stamp"
    done
}

has_cuda_toolkit() {
    local home
    for home in "${CUDA_HOME:-}" "${CUDA_PATH:-}" /usr/local/cuda; do
        [ -x "$home/bin/ptxas" ] && [ -f "$home/include/cudaTypedefs.h" ] &&
            [ -f "$home/nvvm/libdevice/libdevice.10.bc" ] && return
    done
    return 1
}

# Configures the build folder given first, passing the other arguments to CMake.
configure() {
    local folder=$1 generator=()
    shift
    [ -f "$folder/CMakeCache.txt" ] || generator=(-G Ninja)
    cmake -S "$root" -B "$folder" "${generator[@]}" --log-level=WARNING -DSTAIR_PYTHON="$python" "$@" >/dev/null
}
