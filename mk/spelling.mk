# A FUSE file system that ignores letter case, as a Mac's share does.
TEST_PACKAGES += lowntfs-3g:ntfs-3g
