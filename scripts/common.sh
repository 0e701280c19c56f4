# shellcheck shell=bash
# What the scripts in this folder share. Source it; do not run it.

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
CONDA_MESA=$ROOT/.tools/mesa

say() { echo "$*" >&2; }

fail() {
    say "error: $*"
    exit 1
}

have() { command -v "$1" >/dev/null; }

# Prints the path of a driver's ICD file. Returns 1 if it is not installed, 2 for an unknown name.
icd_file() {
    local folder file
    case $1 in
        lavapipe-debian) folder=/usr/share/vulkan/icd.d ;;
        lavapipe-conda) folder=$CONDA_MESA/share/vulkan/icd.d ;;
        swiftshader) folder=/usr/lib/chromium ;;
        *) return 2 ;;
    esac
    for file in "lvp_icd.$(uname -m).json" lvp_icd.json vk_swiftshader_icd.json; do
        if [[ -f $folder/$file ]]; then
            echo "$folder/$file"
            return
        fi
    done
    return 1
}

apt_install() {
    local as_root=()
    if ((EUID != 0)); then
        have sudo || fail "sudo is missing. As root, run: apt-get install $*"
        as_root=(sudo)
    fi
    say "Installing with apt-get: $*"
    "${as_root[@]}" apt-get update -qq >&2
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get install -y -qq --no-install-recommends "$@" >&2
}
