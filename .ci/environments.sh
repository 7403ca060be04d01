# What .ci/run installs. A function that makes a virtual environment takes its folder.

pip_install() { "$1/bin/pip" install --quiet --no-compile "${@:2}"; }

# The tests build with both compilers, run exported C for AArch64 under emulation, and run OpenCL on
# a CPU's driver and a simulator.
install_programs() {
    local packages=(gcc make clang qemu-user pocl-opencl-icd oclgrind) as_root=()
    [ "$(uname -m)" = x86_64 ] && packages+=(gcc-aarch64-linux-gnu libc6-dev-arm64-cross)
    if command -v dpkg >/dev/null && ! dpkg -s "${packages[@]}" >/dev/null 2>&1; then
        [ "$(id -u)" = 0 ] || as_root=(sudo)
        "${as_root[@]}" apt-get update -qq
        "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq "${packages[@]}"
    fi
}

install_main() {
    python3 -m venv "$1"
    # PyTorch and the model hub's client are for the tests of tensors and of the examples. The
    # porting page is tested against ONNX Runtime and OpenVINO, and jit with OpenCV and tsfresh.
    pip_install "$1" -e '.[test,toolchain]' ruff mypy types-cffi torch==2.13.0 huggingface-hub \
        safetensors 'tokenizers>=1.0' onnxruntime onnx-ir openvino opencv-python-headless tsfresh
    # OpenVINO runs without its usage reporting.
    "$1/bin/pip" uninstall --quiet --yes openvino-telemetry
}

# With every requirement that has a lower bound held at that bound.
install_lowest() {
    python3 -m venv "$1"
    grep -oP '"\K[\w-]+(\[[\w,]+\])?>=[\d.]+' pyproject.toml | sed 's/\[.*\]//; s/>=/==/' >"$1/bounds.txt"
    pip_install "$1" --constraint "$1/bounds.txt" -e '.[test]'
}

minor_version() { "$1" -c 'import sys; print(sys.version_info.minor)'; }

# With the newest Python that the requirements have wheels for, from micromamba or else from PATH.
# If neither offers one that is newer than python3, the folder is not made.
install_newest() {
    local python minor usual limit=4 failed=
    usual=$(minor_version python3)
    if command -v micromamba >/dev/null; then
        # Wheels can lag a new Python by months, so earlier ones are tried in turn.
        while python=$1-below-$limit/bin/python; do
            micromamba create --quiet --yes --prefix "$1-below-$limit" --override-channels \
                --channel conda-forge "python<$limit" || { failed=yes; break; }
            minor=$(minor_version "$python")
            [ "$minor" -gt "$usual" ] || break
            install_from_wheels "$1" "$python" && return
            limit=3.$minor failed=yes
        done
    fi
    for python in $(compgen -c python3. | grep -E '^python3\.[0-9]+$' | sort -u -t. -k2,2nr); do
        # A version manager may list a Python that it then refuses to start.
        minor=$(minor_version "$python" 2>/dev/null) && [ "$minor" -gt "$usual" ] || continue
        install_from_wheels "$1" "$python" && return
        failed=yes
    done
    [ -z "$failed" ] || { echo "Could not install the tests under any newer Python." >&2; return 1; }
}

install_from_wheels() {
    "$2" -m venv --clear "$1" && pip_install "$1" --only-binary :all: -e '.[test]'
}
