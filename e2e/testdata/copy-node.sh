#!/bin/bash
# Usage: copy-node.sh DIR
# Copies this machine's Node and npm, however they were built, so that they run
# in any image as DIR/node and DIR/npm/bin/npm-cli.js.
set -euo pipefail
node=$(node -p process.execPath)
npm=$(realpath "$(command -v npm)")
mkdir -p "$1/node-files"
cd "$1"

# Its libraries come along, and so does the loader, since the image's C library may be older.
cp -L "$node" node-files/node
ldd "$node" | awk '/=> \// { print $3 }' | xargs cp -Lt node-files
cp -L "$(ldd "$node" | awk '$1 ~ /^\// { print $1 }')" node-files/loader

# Debian keeps all modules in one place. The largest are build tools, which Node and npm never load.
copy_modules() {
	tar -cC /usr/share --exclude={'core-js*',@types,@babel,es-abstract,'lodash*',caniuse-lite,'*.map','*.ts'} nodejs |
		tar -xC node-files
}

if [[ $npm == /usr/share/nodejs/* ]]; then
	copy_modules
	ln -s node-files/nodejs/npm npm
else
	cp -RL "${npm%/bin/*}" npm
fi
rm -rf npm/docs npm/man

# Debian's build loads parts of itself from a fixed path, so it gets one of the same length that can be written.
if grep -qs /usr/share/nodejs/ node-files/libnode*; then
	[[ -d node-files/nodejs ]] || copy_modules
	LC_ALL=C sed -i 's|/usr/share/nodejs/|/tmp/share/nodejs/|g' node-files/libnode*
fi

cat >node <<'END'
#!/bin/sh
files=$(dirname "$(realpath "$0")")/node-files
mkdir -p /tmp/share
ln -sfn "$files/nodejs" /tmp/share/nodejs
NODE_PATH=/tmp/share/nodejs exec "$files/loader" --library-path "$files" "$files/node" "$@"
END
chmod +x node
