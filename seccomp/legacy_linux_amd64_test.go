//go:build integration

package seccomp_test

import "golang.org/x/sys/unix"

var legacyCalls = []call{
	{"chmod setuid", unix.SYS_CHMOD, [4]uintptr{0, 0o4755}, unix.EPERM},
	{"creat setgid", unix.SYS_CREAT, [4]uintptr{0, 0o2755}, unix.EPERM},
	{"mknod setuid", unix.SYS_MKNOD, [4]uintptr{0, unix.S_IFREG | 0o4755}, unix.EPERM},
	{"open", unix.SYS_OPEN, [4]uintptr{0, unix.O_CREAT, 0o755}, unix.EFAULT},
	{"open setuid", unix.SYS_OPEN, [4]uintptr{0, unix.O_CREAT, 0o4755}, unix.ENOSYS},
}
