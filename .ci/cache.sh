# Makes the cache that an earlier run of .ci/run left safe to use again.
#
# A compiled kernel is named by its source, headers, flags and compiler, and ends in a digest, so a
# stale or damaged one is never loaded. sketch itself holds them to SKETCH_CACHE_MAX_MB.

# Fails if the folder cannot be written.
prepare_cache() {
    local recipe
    mkdir -p "$1/builds" && [ -w "$1" ] || return 1
    # What a kernel's name leaves out: how it is built, and the tools behind the compiler.
    recipe=$({
        cat sketch/native/{building,compiler,processes}.py
        dpkg-query --show binutils libc6-dev 'pocl*' 'libpocl*' || true
    } 2>/dev/null | sha256sum)
    if [ "$recipe" != "$(cat "$1/recipe" 2>/dev/null)" ]; then
        rm -rf "$1/builds" "$1/plans" "$1/records" "$1/pocl"
        echo "$recipe" >"$1/recipe"
        return
    fi
    # Tuning records, stored plans and trials of the compiler would let the tests skip work.
    rm -rf "$1/plans" "$1/records"
    find "$1/builds" -type f ! -name '*.so' ! -name '*.o' -delete
    # PoCL neither bounds nor checks its own cache, so only that of a run that passed is kept, and
    # only while it is small.
    if ! pocl_digest "$1" | cmp -s - "$1/pocl.digest" || [ "$(du -sm "$1/pocl" | cut -f1)" -gt 1024 ]; then
        rm -rf "$1/pocl"
    fi
}

# Called once every test has passed.
seal_cache() { pocl_digest "$1" >"$1/pocl.digest"; }

pocl_digest() {
    mkdir -p "$1/pocl"
    (cd "$1/pocl" && find . -type f -print0 | sort -z | xargs -0r sha256sum | sha256sum)
}
