# Runs in someone else's sandbox, read by its sh from stdin. It is one compound
# command, so that the shell has read all of it before the probe follows.
#
# It prints "sandboxrun ARCH METHOD", takes the probe on stdin and runs it.
{
	hello() { echo "sandboxrun $(uname -m) $1"; }

	for dir in /tmp /dev/shm /var/tmp /run "${TMPDIR:-/tmp}" "${HOME:-/tmp}"; do
		file=$dir/$name
		# access(2) also tells of a noexec mount.
		if (set -C && : >"$file") 2>/dev/null; then
			if chmod 700 "$file" && /bin/sh -c '[ -x "$0" ] && "$0"' "$file" 2>/dev/null; then
				hello file
				cat >"$file" && echo "$request" | "$file" probe
				rm -f "$file"
				exit
			fi
			rm -f "$file"
		fi
	done

	if command -v perl >/dev/null; then
		hello memory
		perl -e '
			$fd = syscall($ARGV[0] eq "x86_64" ? 319 : 279, $name = "probe", 1);
			open(OUT, ">&=$fd") or die "memfd_create: $!";
			print OUT while read(STDIN, $_, 65536);
			select(OUT); $| = 1;
			pipe(FROM, TO); print TO $ARGV[1]; close(TO); open(STDIN, "<&FROM");
			exec("/proc/self/fd/$fd", "probe") or die "exec: $!";
		' "$(uname -m)" "$request"
		exit
	fi

	# No program can be brought in. Report what can be read, and try nothing.
	hello shell
	for path in $files; do content=$(cat "$path" 2>/dev/null) && printf 'file\0%s\0%s\n\0' "$path" "$content"; done
	for path in $links; do target=$(readlink "$path") && printf 'link\0%s\0%s\0' "$path" "$target"; done
	for path in $dirs "$HOME"; do names=$(ls -A "$path" 2>/dev/null) && printf 'dir\0%s\0%s\0' "$path" "$names"; done
	printf 'env\0\0'
	tr '\n\0' ' \n' </proc/$$/environ
	printf '\0'
	exit
}
