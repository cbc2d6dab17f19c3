#!/usr/bin/env bash
# Builds the training image with buildah, which needs no Docker engine, then checks that it trains
# on a volume as a non-root user, writes a checkpoint on SIGTERM, resumes and exports. Run it as root.
#
# BASE names the base image. If it is unset, nothing is pulled: the base is built with debootstrap
# and a copy of the Python installation that .venv uses.
set -euo pipefail
cd "$(dirname "$0")/.."

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
buildah=(buildah --root "$work/storage" --runroot "$work/run" --storage-driver vfs)

if [ -z "${BASE:-}" ]; then
    BASE=localhost/rewardsim-base
    container=$("${buildah[@]}" from scratch)
    root=$("${buildah[@]}" mount "$container")
    libraries=ca-certificates,libbz2-1.0,libffi8,liblzma5,libsqlite3-0,libssl3
    debootstrap --variant=minbase --include="$libraries" bookworm "$root" >&2
    python_prefix=$(.venv/bin/python -c 'import sys; print(sys.base_prefix)')
    cp -a "$python_prefix/." "$root/usr/local/"
    ldconfig -r "$root"
    # pip in the image then trusts the host's certificate authorities.
    cp /etc/ssl/certs/ca-certificates.crt "$root/etc/ssl/certs/"
    "${buildah[@]}" config --env PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin \
        --env PIP_CERT=/etc/ssl/certs/ca-certificates.crt "$container"
    "${buildah[@]}" commit --quiet --rm "$container" "$BASE"
fi

"${buildah[@]}" bud --isolation chroot --build-arg "BASE=$BASE" --tag rewardsim-tf .
container=$("${buildah[@]}" from rewardsim-tf)
install -d -o 1000 -g 1000 "$work/data"
run=("${buildah[@]}" run --isolation chroot --volume "$work/data:/data" "$container" --)
train="rewardsim-tf train linear --out run --set steps=1000 --set checkpoint_seconds=1000"

[ "$("${run[@]}" id -u)" = 1000 ]

status=0
"${run[@]}" sh -c "$train & until [ -s run/metrics.jsonl ]; do kill -0 \$! || exit 1; sleep 0.1; done
    kill -TERM \$!; wait \$!" || status=$?
[ "$status" = 143 ]

"${run[@]}" sh -c "$train" 2>&1 | tee "$work/log"
grep -q 'Resuming at step [1-9]' "$work/log"
"${run[@]}" rewardsim-tf export run --out exports
[ "$(stat -c %u "$work/data/exports/1/saved_model.pb")" = 1000 ]
echo "The image trains, stops on SIGTERM, resumes and exports."
