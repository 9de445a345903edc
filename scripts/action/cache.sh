#!/bin/bash
# The action's steps round GitHub's cache. "load" follows its restoring, and "pack" names what is to be saved.
# A daemon's images go as an archive: built again they would have other ids, which no snapshot is for.
set -euo pipefail

archive=$CACHE/docker-images.tar
if [[ $1 == load ]]; then
	[[ ! -e $archive ]] || docker load --quiet --input "$archive" || echo "sandboxrun: the kept images could not be loaded" >&2
	exit 0
fi

"$BINARY" image prune --engine=oci --older-than=7d >/dev/null
# Without a daemon there are none.
images=$(docker images --no-trunc --format '{{.Repository}}:{{.Tag}} {{.ID}}' \
	--filter reference=sandboxrun-default --filter reference=sandboxrun-build 2>/dev/null | sort) || images=
# An entry's name says what it holds, so the key changes only when there is something new.
entries=$(cd "$CACHE" && find . -mindepth 3 -maxdepth 3 -type d | sort)
key=$PREFIX$(sha256sum <<<"$images $entries" | cut -c -32)
[[ $key != "$RESTORED" ]] || exit 0

rm -f "$archive"
if [[ -n $images ]]; then
	mapfile -t tags < <(cut -d ' ' -f 1 <<<"$images")
	docker save --output "$archive" "${tags[@]}"
fi
printf 'key=%s\n' "$key" >>"$GITHUB_OUTPUT"
