#!/bin/bash
# Builds the release archives and their checksums in dist/. The same commit and
# Go version give the same bytes.
#
#   VERSION   the release's name (default: from git)
#   TARGETS   OS/ARCH pairs to build (default: all)
#   DIST      where the archives go (default: dist)
set -euo pipefail
cd "$(dirname "$0")/.."
umask 022

version=${VERSION:-$(git describe --tags --always --dirty)}
targets=${TARGETS:-linux/amd64 linux/arm64 darwin/amd64 darwin/arm64}
dist=${DIST:-dist}
module=$(go list -m)
export SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct)} CGO_ENABLED=0 LC_ALL=C TZ=UTC

stage=$(mktemp -d)
trap 'rm -rf "$stage" internal/guest/prebuilt' EXIT

modules() {
	go list -deps -tags release -f '{{with .Module}}{{if not .Main}}{{.Path}}@{{.Version}} {{.Dir}}{{end}}{{end}}' "$1"
}

# notices prints the licences of Go and of each module in the program for $GOOS and $GOARCH.
notices() {
	echo "sandboxrun includes the following software, unmodified. The source of each"
	echo "module is at its path, and 'go mod download PATH@VERSION' fetches it."
	{
		echo "Go@$(go env GOVERSION) $(go env GOROOT)"
		modules ./cmd/sandboxrun
		GOOS=linux modules "$guest"
	} | sort -u | while read -r name dir; do
		mapfile -t files < <(find -L "$dir" -maxdepth 1 -type f -regextype posix-extended \
			-iregex '.*/(licen[cs]e|copying|notice|patents)[^/]*' | sort)
		if ((${#files[@]} == 0)); then
			echo "dist: $name has no licence file in $dir" >&2
			exit 1
		fi
		for file in "${files[@]}"; do
			printf '\n==== %s: %s\n\n' "$name" "${file##*/}"
			cat "$file"
		done
	done
}

guest=./internal/guest/pid1
# Each archive has both guests, since the engine's machine may not be like ours.
for arch in amd64 arm64; do
	GOOS=linux GOARCH=$arch go build -trimpath -buildvcs=false -ldflags '-s -w' -o "internal/guest/prebuilt/$arch" "$guest"
done

go run ./internal/cli/manual release "$stage/common"
cp -R LICENSE README.md docs "$stage/common"

mkdir -p "$dist"
rm -f "$dist"/sandboxrun_*.tar.gz "$dist/SHA256SUMS"
for target in $targets; do
	export GOOS=${target%/*} GOARCH=${target#*/}
	name=sandboxrun_${version#v}_${GOOS}_$GOARCH
	echo "$dist/$name.tar.gz"
	cp -R "$stage/common" "$stage/$name"
	go build -trimpath -buildvcs=false -tags release -ldflags "-s -w -X $module/internal.release=$version" \
		-o "$stage/$name/sandboxrun" ./cmd/sandboxrun
	notices >"$stage/$name/THIRD_PARTY_NOTICES"
	tar -C "$stage" --sort=name --owner=0 --group=0 --numeric-owner --mode=u+w,go-w,a+rX --mtime="@$SOURCE_DATE_EPOCH" \
		-c "$name" | gzip -9n >"$dist/$name.tar.gz"
done
(cd "$dist" && sha256sum -- sandboxrun_*.tar.gz >SHA256SUMS)
