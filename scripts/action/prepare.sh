#!/bin/bash
# The action's first step: find or build the program, and make the run's directory.
set -euo pipefail

# A new directory outside the checkout: no earlier result can pass for this one.
home=$(mktemp -d "$RUNNER_TEMP/sandboxrun.XXXXXX")
mkdir "$home/run"

if [[ -n $INPUT_BINARY ]]; then
	binary=$(type -P -- "$INPUT_BINARY") || {
		echo "sandboxrun: the input 'binary' names no program: give its path, or leave it out to build one" >&2
		exit 2
	}
elif type -P go >/dev/null; then
	binary=$home/sandboxrun
	# The job's own Go settings are for its own code.
	GOTOOLCHAIN=auto GOFLAGS='' GOWORK=off GOOS='' GOARCH='' CGO_ENABLED=0 \
		go -C "$GITHUB_ACTION_PATH" build -buildvcs=false -o "$binary" ./cmd/sandboxrun
else
	echo "sandboxrun: this runner has no Go: add actions/setup-go before this step, or set the input 'binary'" >&2
	exit 2
fi

printf 'binary=%s\ndirectory=%s\n' "$binary" "$home/run" >>"$GITHUB_OUTPUT"

# A runner that has a cache already keeps it by itself.
cache=${XDG_CACHE_HOME:-$HOME/.cache}/sandboxrun
if [[ ${INPUT_CACHE,,} != false && ! -e $cache ]]; then
	# Jobs with other settings have other snapshots, and must not push each other's out.
	settings=$(sha256sum <<<"${GITHUB_JOB-} $INPUT_SETTINGS" | cut -c -16)
	printf 'cache=%s\ncache-prefix=sandboxrun-%s-%s-\n' "$cache" "$(uname -m)" "$settings" >>"$GITHUB_OUTPUT"
fi
