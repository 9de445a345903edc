package overlay

import "golang.org/x/sys/unix"

func mount(dir, options string) error {
	return unix.Mount("sandboxrun", dir, "overlay", unix.MS_NOSUID|unix.MS_NODEV, options)
}

func unmount(dir string) { _ = unix.Unmount(dir, unix.MNT_DETACH) }
