package docker

import (
	"archive/tar"
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/docker/docker/api/types/container"

	"github.com/sandboxrun/sandboxrun/internal/disk/tarball"
	"github.com/sandboxrun/sandboxrun/internal/wall/evidence"
	"github.com/sandboxrun/sandboxrun/internal/workspace"
	"github.com/sandboxrun/sandboxrun/internal/workspace/tree"
	"github.com/sandboxrun/sandboxrun/sandbox"
)

// shipped is a container whose binds were copied to the daemon's machine.
//
// They lie in the HOME volume of a second container, the holder, which does
// nothing but weigh them until its stdin ends. So they outlive the sandbox, to be
// fetched back, and still go away with a runner that is killed.
type shipped struct {
	*running
	holder *running
	spec   *sandbox.Spec
	// cargo lists the host's side of what was shipped. The Nth is HOME/N in the holder.
	cargo []sandbox.Bind
	// sent is the size of the files in the cargo, and weight the space that they took on arrival.
	sent, weight int64
	answers      *bufio.Reader
	close        func() error
}

func (e *Engine) startShipped(ctx context.Context, spec *sandbox.Spec, image *baseImage) (_ sandbox.Container, err error) {
	spec.Progress("the daemon cannot see this machine's files: sending it the copy")
	hold := e.newRequest(spec, image)
	hold.config.Entrypoint = []string{sandbox.Guest, "weigh", sandbox.Home}
	s := &shipped{spec: spec}
	if s.holder, err = e.launch(ctx, spec, image, hold); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			err = errors.Join(fmt.Errorf("sending the copy to the daemon: %w", err), s.holder.Close())
		}
	}()
	binds, err := s.send(ctx)
	if err != nil {
		return nil, err
	}
	s.answers = bufio.NewReader(s.holder)
	if s.weight, err = s.weigh(); err != nil {
		return nil, err
	}
	// No propagation is named: in its own directory the daemon insists on rslave.
	if s.running, err = e.launch(ctx, spec, image, e.newRequest(spec, image).with(bindMounts(binds, ""))); err != nil {
		return nil, err
	}
	watched := make(chan error, 1)
	go func() { watched <- s.watch() }()
	s.close = sync.OnceValue(func() error {
		if err := s.running.Close(); err != nil {
			return errors.Join(err, s.holder.Close())
		}
		return errors.Join(<-watched, s.fetch(), s.holder.Close())
	})
	return s, nil
}

func (s *shipped) weigh() (size int64, err error) {
	defer time.AfterFunc(5*time.Minute, func() { _ = s.holder.Close() }).Stop()
	if _, err = fmt.Fprintln(s.holder); err == nil {
		_, err = fmt.Fscanln(s.answers, &size)
	}
	if err != nil {
		return 0, fmt.Errorf("limits.disk cannot be checked on the daemon's machine: %w %s", err, s.holder.stderr)
	}
	return size, nil
}

// watch ends the sandbox if the copy outgrows limits.disk, which the host cannot see.
func (s *shipped) watch() error {
	const tick = 100 * time.Millisecond
	for pause := tick; ; {
		select {
		case <-s.removed:
			return nil // the host weighs what comes back
		case <-time.After(pause):
		}
		start := time.Now()
		size, err := s.weigh()
		if err == nil {
			err = workspace.OverLimit(size-s.weight, s.spec.Limits.Disk)
		}
		if err != nil {
			return errors.Join(fmt.Errorf("%w: %w", sandbox.ErrViolation, err), s.running.Close())
		}
		pause = max(tick, 10*time.Since(start))
	}
}

func (s *shipped) Close() error { return s.close() }

func (s *shipped) Inspect(ctx context.Context) (evidence.Facts, error) {
	facts, err := s.running.Inspect(ctx)
	facts.Shipped = true
	return facts, err
}

// send uploads the sources, and returns the binds as the daemon must make them.
func (s *shipped) send(ctx context.Context) (binds []sandbox.Bind, err error) {
	api := s.holder.client
	holder, err := api.ContainerInspect(ctx, s.holder.id)
	if err != nil {
		return nil, err
	}
	if len(holder.Mounts) != 1 {
		return nil, errors.New("the daemon did not say where the volume is")
	}
	volume, root := holder.Mounts[0].Source, s.spec.Binds[0].Source
	placed := map[string]string{}
	for _, b := range s.spec.Binds {
		if rest, inside := strings.CutPrefix(b.Source, root+"/"); inside {
			placed[b.Source] = path.Join(placed[root], rest)
		} else if placed[b.Source] == "" {
			name := strconv.Itoa(len(s.cargo))
			archive := piped(func(w io.Writer) error { return s.pack(w, b.Source, name) })
			err := api.CopyToContainer(ctx, s.holder.id, sandbox.Home, archive, container.CopyToContainerOptions{})
			if err := errors.Join(err, archive.Close()); err != nil {
				return nil, err
			}
			s.cargo, placed[b.Source] = append(s.cargo, b), path.Join(volume, name)
		}
		b.Source = placed[b.Source]
		binds = append(binds, b)
	}
	return binds, nil
}

// pack writes source as an archive in which it is called name, and is the sandbox's user's.
func (s *shipped) pack(w io.Writer, source, name string) error {
	out := tar.NewWriter(w)
	add := func(header *tar.Header, content io.Reader) error {
		header.Name, header.Uid, header.Gid, header.Format = path.Join(name, header.Name), s.spec.UID, s.spec.GID, tar.FormatPAX
		if err := out.WriteHeader(header); err != nil {
			return err
		}
		s.sent += header.Size
		_, err := io.Copy(out, content)
		return err
	}
	root, err := os.OpenRoot(source)
	if err != nil {
		content, err := os.ReadFile(source)
		if err != nil {
			return err
		}
		return errors.Join(add(&tar.Header{Mode: 0o644, Size: int64(len(content))}, strings.NewReader(string(content))), out.Close())
	}
	defer root.Close()
	files := piped(func(w io.Writer) error { return tarball.Pack(w, root, nil) })
	defer files.Close()
	in := tar.NewReader(files)
	for header := (&tar.Header{Typeflag: tar.TypeDir, Mode: 0o755}); err == nil; {
		if err = add(header, in); err == nil {
			header, err = in.Next()
		}
	}
	if !errors.Is(err, io.EOF) {
		return err
	}
	return out.Close()
}

func (s *shipped) fetch() error {
	for n, b := range s.cargo {
		if !b.Writable {
			continue
		}
		if err := s.fetchInto(b.Source, path.Join(sandbox.Home, strconv.Itoa(n))); errors.Is(err, tarball.ErrTooLarge) {
			return fmt.Errorf("%w: the copy is far past limits.disk, and was not fetched back: %w", sandbox.ErrViolation, err)
		} else if err != nil {
			return fmt.Errorf("fetching the copy back from the daemon: %w", err)
		}
	}
	return nil
}

// fetchInto replaces dir with the holder's, which is untrusted. It unpacks beside
// it first, so that a broken connection does not look like deleted files.
func (s *shipped) fetchInto(dir, remote string) error {
	archive, _, err := s.holder.client.CopyFromContainer(context.Background(), s.holder.id, remote+"/.")
	if err != nil {
		return err
	}
	defer archive.Close()
	fetched := dir + ".fetched"
	if err := os.Mkdir(fetched, 0o700); err != nil {
		return err
	}
	root, err := os.OpenRoot(fetched)
	if err != nil {
		return err
	}
	defer root.Close()
	// A run that was stopped is somewhat past its limit, and its work is still wanted.
	options := tarball.Options{MaxBytes: s.sent + 2*min(s.spec.Limits.Disk, 1<<60)}
	if os.Geteuid() == 0 {
		options.Owner = &tarball.Owner{UID: s.spec.UID, GID: s.spec.GID}
	}
	if err := tarball.Unpack(archive, root, options); err != nil {
		return err
	}
	// A runner that is killed meanwhile must not leave half of either tree at dir.
	if err := os.Rename(dir, dir+".sent"); err != nil {
		return err
	}
	return errors.Join(os.Rename(fetched, dir), tree.RemoveAll(dir+".sent"))
}
