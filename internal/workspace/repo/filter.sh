# shellcheck shell=sh
# Stands in for the host's git filters, whose programs and keys stay outside.
# Usage: sh filter clean|smudge|smudge-known FORMS PATH
#
# FORMS holds the working forms that existed at the start, named by their ids,
# and the table "pairs", whose lines are: DIRECTION ID PATH-ID|any RESULT-ID.
# The host relies on nothing that this script does: it checks each commit itself.
set -eu
mode=$1
forms=$2
seen=${0%/*}/filter-seen
placeholder='sandboxrun: only the git filter of the host can check out this version: '

input=$(mktemp)
trap 'rm -f "$input"' EXIT
cat >"$input"
id=$(git hash-object --stdin <"$input")
path_id=$(printf %s "$3" | git hash-object --stdin)
direction=${mode%-known}
pair=$(grep -s -m 1 -F -e "$direction $id $path_id " -e "$direction $id any " "$forms/pairs") || true

if [ "$mode" = clean ]; then
	if [ -z "$pair" ] && [ "$(wc -c <"$input")" -lt 200 ]; then
		pair=$(grep -x "${placeholder}[0-9a-f]\{40,64\}" "$input") || true
		[ "$(printf '%s\n' "$pair" | git hash-object --stdin)" = "$id" ] || pair=
	fi
	if [ -n "$pair" ]; then
		git cat-file blob "${pair##* }"
	else
		(mkdir -p "$seen" && touch "$seen/$id") 2>/dev/null || true # .git may be read-only
		cat "$input"
	fi
elif [ -n "$pair" ]; then
	cat "$forms/${pair##* }"
elif [ "$mode" = smudge-known ] || [ -e "$seen/$id" ] || [ ! -s "$input" ]; then
	cat "$input"
else
	# To fail here would end the checkout half-way, with this file deleted.
	echo "sandboxrun: $3 holds a placeholder, since its git filter does not run in the sandbox" >&2
	echo "$placeholder$(git hash-object -w --stdin <"$input")"
fi
