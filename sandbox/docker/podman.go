package docker

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"path/filepath"
	"strings"

	cerrdefs "github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/mount"
	"github.com/docker/docker/api/types/system"
	"github.com/docker/docker/client"
	"github.com/google/renameio/v2"
	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/sandboxrun/sandboxrun/internal/disk"
	"github.com/sandboxrun/sandboxrun/internal/disk/layer"
	"github.com/sandboxrun/sandboxrun/internal/wall/evidence"
	"github.com/sandboxrun/sandboxrun/seccomp"
)

// podman creates containers where the daemon is Podman. That one call goes to
// Podman's own endpoint on the same socket. Its Docker endpoint can drop the
// cgroup namespace, and adds writable mounts, host entries and proxy variables.
type podman struct {
	client   *http.Client
	rootless bool
	runtime  string
	// profile is the seccomp profile's file: Podman takes a path where Docker takes the text.
	profile string
}

// isPodman needs no second call, since only Podman fills in this licence.
func isPodman(info system.Info) bool { return info.ProductLicense == "Apache-2.0" }

func newPodman(ctx context.Context, api *client.Client, runtime string) (*podman, error) {
	dir, err := disk.CacheDir("seccomp")
	if err != nil {
		return nil, err
	}
	text := []byte(seccomp.DockerJSON())
	dial := func(ctx context.Context, _, _ string) (net.Conn, error) { return api.Dialer()(ctx) }
	p := &podman{
		client:  &http.Client{Transport: &http.Transport{DialContext: dial, DisableKeepAlives: true}},
		runtime: filepath.Base(runtime),
		profile: filepath.Join(dir, fmt.Sprintf("%.8x.json", sha256.Sum256(text))),
	}
	// The Docker client leaves this field out, and Podman 4 has no other sign.
	info, err := p.call(ctx, http.MethodGet, "/info", nil)
	p.rootless = info.Rootless
	return p, cmp.Or(err, renameio.WriteFile(p.profile, text, 0o644, renameio.WithTempDir(dir)))
}

// podmanAnswer has the fields that we read of any answer.
type podmanAnswer struct {
	container.CreateResponse
	Rootless       bool
	Cause, Message string
}

func (p *podman) call(ctx context.Context, method, path string, body []byte) (answer podmanAnswer, err error) {
	req, err := http.NewRequestWithContext(ctx, method, "http://podman"+path, bytes.NewReader(body))
	if err != nil {
		return answer, err
	}
	resp, err := p.client.Do(req)
	if err != nil {
		return answer, err
	}
	defer resp.Body.Close()
	switch err := json.NewDecoder(resp.Body).Decode(&answer); {
	case err != nil:
		return answer, fmt.Errorf("%s from Podman (%w): use version 4 or later", resp.Status, err)
	case answer.Cause == "image not known":
		return answer, cerrdefs.ErrNotFound.WithMessage(answer.Message)
	case resp.StatusCode/100 != 2:
		return answer, errors.New(answer.Message)
	}
	return answer, nil
}

// podmanSpec is the part of Podman's SpecGenerator that we set.
type podmanSpec struct {
	Image       string                  `json:"image"`
	Entrypoint  []string                `json:"entrypoint"`
	UnsetEnv    bool                    `json:"unsetenvall"`
	PassProxy   bool                    `json:"httpproxy"`
	Hostname    string                  `json:"hostname"`
	User        string                  `json:"user"`
	AddUser     bool                    `json:"manage_password"`
	WorkDir     string                  `json:"work_dir"`
	Labels      map[string]string       `json:"labels"`
	Health      *container.HealthConfig `json:"healthconfig"`
	Stdin       bool                    `json:"stdin"`
	Remove      bool                    `json:"remove"`
	Runtime     string                  `json:"oci_runtime,omitempty"`
	Log         podmanLog               `json:"log_configuration"`
	Network     podmanNamespace         `json:"netns"`
	Cgroups     podmanNamespace         `json:"cgroupns"`
	IPC         podmanNamespace         `json:"ipcns"`
	Users       podmanNamespace         `json:"userns"`
	ImageHosts  bool                    `json:"use_image_hosts"`
	ImageDNS    bool                    `json:"use_image_resolve_conf"`
	Sysctls     map[string]string       `json:"sysctl"`
	ReadOnly    bool                    `json:"read_only_filesystem"`
	MoreScratch bool                    `json:"read_write_tmpfs"`
	CapDrop     []string                `json:"cap_drop"`
	NoNewPrivs  bool                    `json:"no_new_privileges"`
	Seccomp     string                  `json:"seccomp_profile_path"`
	AppArmor    string                  `json:"apparmor_profile,omitempty"`
	Mask        []string                `json:"mask"`
	Mounts      []specs.Mount           `json:"mounts"`
	Volumes     []podmanVolume          `json:"volumes"`
	ShmSize     int64                   `json:"shm_size"`
	Resources   specs.LinuxResources    `json:"resource_limits"`
	Rlimits     []specs.POSIXRlimit     `json:"r_limits"`
}

type (
	podmanLog       struct{ Driver string }
	podmanNamespace struct{ NSMode string }
	podmanVolume    struct{ Dest string }
)

func (p *podman) translate(r request) podmanSpec {
	c := r.config
	h := r.host
	const period = 100_000 // microseconds
	s := podmanSpec{
		Image: c.Image, Entrypoint: c.Entrypoint, UnsetEnv: true, Hostname: c.Hostname, User: c.User, WorkDir: c.WorkingDir,
		Labels: c.Labels, Health: c.Healthcheck, Stdin: c.OpenStdin, Remove: h.AutoRemove, Runtime: h.Runtime,
		Log:     podmanLog{h.LogConfig.Type},
		Network: podmanNamespace{string(h.NetworkMode)}, Cgroups: podmanNamespace{string(h.CgroupnsMode)},
		IPC: podmanNamespace{string(h.IpcMode)}, Users: podmanNamespace{string(h.UsernsMode)},
		ImageHosts: true, ImageDNS: true, Sysctls: h.Sysctls, ShmSize: h.ShmSize,
		ReadOnly: h.ReadonlyRootfs, CapDrop: h.CapDrop, NoNewPrivs: true, Seccomp: p.profile, Mask: evidence.MaskedPaths,
		Resources: specs.LinuxResources{
			Memory: &specs.LinuxMemory{Limit: &h.Memory, Swap: &h.MemorySwap},
			CPU:    &specs.LinuxCPU{Quota: new(h.NanoCPUs * period / 1e9), Period: new(uint64(period))},
			Pids:   &specs.LinuxPids{Limit: h.PidsLimit},
		},
		Rlimits: p.rlimits(h),
	}
	if p.rootless {
		s.Users.NSMode = "keep-id" // Otherwise the user's files would show as root's.
	}
	if !p.rootless && p.runtime == "crun" {
		// With no_new_privs, crun stacks Podman's profile on its own, and that pair lets no
		// process signal another: nothing could be interrupted or killed. No probe rests on it.
		s.AppArmor = "unconfined"
	}
	for target, options := range h.Tmpfs {
		s.Mounts = append(s.Mounts, specs.Mount{
			Type: "tmpfs", Source: "tmpfs", Destination: target, Options: strings.Split(options, ","),
		})
	}
	// A mount of ours takes the place of the one that mounts.conf would add.
	s.Mounts = append(s.Mounts, specs.Mount{
		Type: "tmpfs", Source: "tmpfs", Destination: podmanSecrets,
		Options: []string{"ro", "nosuid", "nodev", "noexec", "notmpcopyup", "mode=755", "size=4096"},
	})
	for _, m := range h.Mounts {
		if m.Type == mount.TypeVolume {
			s.Volumes = append(s.Volumes, podmanVolume{m.Target})
			continue
		}
		options := []string{"bind", "private", "nosuid", "nodev"}
		if m.ReadOnly {
			options = append(options, "ro")
		}
		s.Mounts = append(s.Mounts, specs.Mount{Type: "bind", Source: m.Source, Destination: m.Target, Options: options})
	}
	return s
}

func (p *podman) rlimits(h *container.HostConfig) (limits []specs.POSIXRlimit) {
	for _, u := range h.Ulimits {
		limits = append(limits, specs.POSIXRlimit{Type: u.Name, Soft: uint64(u.Soft), Hard: uint64(u.Hard)})
	}
	if p.rootless {
		return limits
	}
	// As root it would ask for a million of each, and fail where it may not raise
	// its own limits. For processes it has lowered that to the kernel's pid_max.
	keep := func(name string, resource int, most uint64) {
		var own unix.Rlimit
		if unix.Getrlimit(resource, &own) == nil {
			limits = append(limits, specs.POSIXRlimit{Type: name, Soft: min(own.Max, most), Hard: min(own.Max, most)})
		}
	}
	keep("nofile", unix.RLIMIT_NOFILE, 1<<20)
	keep("nproc", unix.RLIMIT_NPROC, 1<<15)
	return limits
}

// create fails as the Docker client does for an image that is missing.
func (p *podman) create(ctx context.Context, r request) (created container.CreateResponse, err error) {
	body, err := json.Marshal(p.translate(r))
	if err != nil {
		return created, err
	}
	answer, err := p.call(ctx, http.MethodPost, "/v4.0.0/libpod/containers/create", body)
	return answer.CreateResponse, err
}

// podmanFiles take the place of the name files that Podman would make.
var podmanFiles = layer.Layer{
	{Path: "/etc/hosts", Mode: 0o644, Data: []byte("127.0.0.1 localhost " + evidence.Hostname + "\n::1 localhost\n")},
	{Path: "/etc/resolv.conf", Mode: 0o644, Data: []byte("nameserver " + evidence.NameServer.Addr().String() + "\n")},
}

// podmanSecrets is where Fedora's and podman machine's mounts.conf puts the host's subscriptions.
const podmanSecrets = "/run/secrets"

// podmanMounts are the mounts that container id has on Podman alone.
func podmanMounts(id string) []evidence.EngineMount {
	mounts := []evidence.EngineMount{{Target: podmanSecrets, Root: "^/$"}}
	for _, path := range []string{"/etc/hostname", "/run/.containerenv"} {
		mounts = append(mounts, evidence.EngineMount{Target: path, Root: "/" + id + "/userdata/" + filepath.Base(path) + "$"})
	}
	return mounts
}
