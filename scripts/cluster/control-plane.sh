# shellcheck shell=bash
# What scripts/with-apiserver and scripts/with-cluster share. Sourcing it installs
# the programs, and makes $dir, which goes on exit with all that was started.

scripts=$(dirname "$0")
cache=${E2E_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/sandboxrun-test}
programs=(kubernetes-server=1.34.3 kubernetes-client=1.34.3 etcd=3.4.16)

fail() {
	echo "$*" >&2
	exit 1
}

# cached DIR COMMAND... makes DIR, unless it is there, by giving COMMAND an empty directory to fill.
cached() (
	[[ ! -d $1 ]] || exit 0
	mkdir -p "$cache"
	exec 9>"$1.lock"
	flock 9
	[[ ! -d $1 ]] || exit 0
	rm -rf --one-file-system "$1.partial"
	mkdir "$1.partial"
	"${@:2}" "$1.partial" >&2 9>&-
	mv "$1.partial" "$1"
)

fingerprint() { sha256sum | head -c 12; }

install_kubernetes() {
	command -v micromamba >/dev/null || fail "micromamba is not on PATH. It is needed to install from conda-forge: ${programs[*]}"
	echo "Installing from conda-forge: ${programs[*]}"
	micromamba create --yes --quiet --prefix "$1/env" --override-channels --channel conda-forge "${programs[@]}"
}

# The package is only unpacked, because installing it would start a service.
unpack_registry() {
	echo "Unpacking Debian's docker-registry"
	local download=(env -C "$1" apt-get download -qq -o APT::Sandbox::User=root docker-registry)
	if ! "${download[@]}" 2>/dev/null; then
		"$scripts/as-root" apt-get update -qq || true
		"${download[@]}"
	fi
	dpkg-deb --extract "$1"/docker-registry_*.deb "$1"
}

# free_port VARIABLE picks a port below those that the kernel gives to outgoing connections.
free_port() {
	local port
	while port=$((10000 + SRANDOM % 22000)); do
		[[ ${ports[port]:-} ]] || grep -qs "$(printf ':%04X ' "$port")" /proc/net/tcp{,6} || break
	done
	ports[port]=taken
	printf -v "$1" %d "$port"
}

# start NAME COMMAND... runs a part, with $dir/NAME.log as its log. In a session
# of its own it outlives Ctrl-C, so that the user's command can still clean up.
start() {
	setsid setpriv --pdeathsig KILL "${@:2}" </dev/null >>"$dir/$1.log" 2>&1 &
	parts[$1]=$!
}

give_up() {
	echo "$1 $2. Its log ends:" >&2
	tail -n 20 "$dir/$1.log" >&2
	exit 1
}

# await NAME SECONDS COMMAND... waits until COMMAND succeeds, which says that NAME is up.
await() {
	local deadline=$((SECONDS + $2)) part
	until "${@:3}" >/dev/null 2>&1; do
		for part in "${!parts[@]}"; do
			kill -0 "${parts[$part]}" 2>/dev/null || give_up "$part" "has ended"
		done
		((SECONDS < deadline)) || give_up "$1" "did not come up in $2 s"
		sleep 0.2
	done
}

stop() {
	trap '' INT TERM HUP
	if [[ $running ]]; then
		kill "$running" 2>/dev/null || true
		wait "$running" || true
	fi
	# Their state is thrown away, and the API server takes up to a minute to end gently.
	{ kill -KILL "${parts[@]}" && wait "${parts[@]}"; } 2>/dev/null || true
	rm -rf --one-file-system "$dir"
}

# run COMMAND... waits for COMMAND in a way that a signal interrupts, and exits with its code.
run() {
	local code=0
	setpriv --pdeathsig TERM env --default-signal=INT,QUIT "$@" <&0 &
	running=$!
	wait "$running" || code=$?
	running=''
	exit "$code"
}

# certify NAME SUBJECT [OPTION...] makes $dir/NAME.{key,crt}.
certify() {
	openssl req -config /dev/null -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -days 30 \
		-keyout "$dir/$1.key" -out "$dir/$1.crt" -subj "$2" "${@:3}" 2>"$dir/openssl.log" || give_up openssl failed
}

# issue NAME SUBJECT makes a certificate that serves on loopback and names a client.
issue() {
	certify "$1" "$2" -CA "$dir/ca.crt" -CAkey "$dir/ca.key" -addext subjectAltName=DNS:localhost,IP:127.0.0.1
}

# kubeconfig NAME SUBJECT makes $dir/NAME.kubeconfig, which needs no other file.
kubeconfig() {
	issue "$1" "$2"
	cat >"$dir/$1.kubeconfig" <<-EOF
		apiVersion: v1
		kind: Config
		current-context: test
		contexts:
		- name: test
		  context: {cluster: test, user: $1, namespace: sandboxrun}
		clusters:
		- name: test
		  cluster:
		    server: https://127.0.0.1:$api_port
		    certificate-authority-data: $(base64 -w0 "$dir/ca.crt")
		users:
		- name: $1
		  user:
		    client-certificate-data: $(base64 -w0 "$dir/$1.crt")
		    client-key-data: $(base64 -w0 "$dir/$1.key")
	EOF
}

get() { curl --disable --silent --fail --noproxy '*' --max-time 10 "$@"; }
api() { get --cacert "$dir/ca.crt" --cert "$dir/admin.crt" --key "$dir/admin.key" "https://127.0.0.1:$api_port$1"; }

start_control_plane() {
	local etcd=http://127.0.0.1:$etcd_port peer=http://127.0.0.1:$peer_port
	start etcd "$bin/etcd" --data-dir "$dir/etcd" --logger zap --listen-client-urls "$etcd" --advertise-client-urls "$etcd" \
		--listen-peer-urls "$peer" --initial-advertise-peer-urls "$peer" --initial-cluster "default=$peer" \
		--heartbeat-interval 20 --election-timeout 100 --unsafe-no-fsync

	cat >"$dir/registry.yaml" <<-EOF
		version: 0.1
		storage: {filesystem: {rootdirectory: "$dir/registry"}, delete: {enabled: true}}
		http: {addr: "127.0.0.1:$registry_port"}
	EOF
	start registry "$cache/registry/usr/bin/docker-registry" serve "$dir/registry.yaml"

	issue apiserver /O=system:masters/CN=apiserver
	certify tokens /CN=tokens
	await etcd 60 get "$etcd/health"
	# A loopback address cannot be an endpoint of the service "kubernetes", hence no reconciler.
	start apiserver "$bin/kube-apiserver" --etcd-servers "$etcd" \
		--bind-address 127.0.0.1 --secure-port "$api_port" --advertise-address 127.0.0.1 --endpoint-reconciler-type none \
		--tls-cert-file "$dir/apiserver.crt" --tls-private-key-file "$dir/apiserver.key" --client-ca-file "$dir/ca.crt" \
		--authorization-mode Node,RBAC --allow-privileged --service-cluster-ip-range 10.96.0.0/24 \
		--service-account-issuer https://kubernetes.default.svc \
		--service-account-key-file "$dir/tokens.crt" --service-account-signing-key-file "$dir/tokens.key" \
		--kubelet-client-certificate "$dir/apiserver.crt" --kubelet-client-key "$dir/apiserver.key" \
		--kubelet-certificate-authority "$dir/ca.crt" --kubelet-preferred-address-types Hostname --kubelet-timeout 2m

	kubeconfig admin /O=system:masters/CN=admin
	kubeconfig controller-manager /CN=system:kube-controller-manager
	kubeconfig scheduler /CN=system:kube-scheduler
	await apiserver 120 api /readyz

	local client=(--secure-port 0 --leader-elect=false --kube-api-qps 1000 --kube-api-burst 2000)
	# Each controller acts under its own service account, as in a cluster of kubeadm's.
	start controller-manager "$bin/kube-controller-manager" --kubeconfig "$dir/controller-manager.kubeconfig" "${client[@]}" \
		--use-service-account-credentials --service-account-private-key-file "$dir/tokens.key" --root-ca-file "$dir/ca.crt" \
		--flex-volume-plugin-dir "$dir/volume-plugins" --concurrent-job-syncs 20 \
		--node-monitor-grace-period 10m --node-startup-grace-period 10m
	start scheduler "$bin/kube-scheduler" --kubeconfig "$dir/scheduler.kubeconfig" "${client[@]}"

	mkdir "$dir/bin"
	ln -s "$bin/kubectl" "$dir/bin"
	export PATH=$dir/bin:$PATH KUBECONFIG=$dir/admin.kubeconfig KUBECACHEDIR=$dir/kubectl-cache
	export SANDBOXRUN_REGISTRY=127.0.0.1:$registry_port/sandboxrun
	kubectl create --validate=false --filename - >/dev/null <<-EOF
		apiVersion: v1
		kind: Namespace
		metadata: {name: sandboxrun, labels: {pod-security.kubernetes.io/enforce: privileged}}
	EOF
	await registry 60 get "http://127.0.0.1:$registry_port/v2/"
	await controller-manager 120 api /api/v1/namespaces/sandboxrun/serviceaccounts/default
}

(($#)) || fail "Usage: ${0##*/} COMMAND..."
"$scripts/install-packages" curl:curl openssl:openssl
kubernetes=$cache/kubernetes-$(fingerprint <<<"${programs[*]}")
cached "$kubernetes" install_kubernetes
cached "$cache/registry" unpack_registry
bin=$(realpath "$kubernetes/env/bin")

declare -A parts=()
declare ports=() running='' api_port etcd_port peer_port registry_port
dir=$(mktemp -d /var/tmp/sandboxrun-cluster.XXXXXX)
trap stop EXIT
trap 'exit 130' INT TERM HUP
for name in {api,etcd,peer,registry}_port; do
	free_port "$name"
done
certify ca /CN=ca -addext basicConstraints=critical,CA:TRUE
