package tree

import (
	"encoding/binary"
	"errors"
	"io"
)

// Encode writes n with all that is below it. On a large tree encoding/gob would
// cost half a scan, and hold several copies of the result.
func (n *Node) Encode(out io.Writer) error {
	c := codec{out: out}
	c.node(n)
	c.flush()
	return c.err
}

// Decode reads what Encode wrote.
func Decode(data []byte) (*Node, error) {
	c := codec{data: data, decoding: true}
	n := &Node{}
	c.node(n)
	return n, c.err
}

var errDamaged = errors.New("the stored scan is damaged")

// A codec goes through the fields in one order, whether it appends them to data or takes them from it.
type codec struct {
	data     []byte
	decoding bool
	out      io.Writer
	err      error
}

func (c *codec) flush() {
	if c.err == nil {
		_, c.err = c.out.Write(c.data)
	}
	c.data = c.data[:0]
}

func (c *codec) node(n *Node) {
	if !c.decoding && len(c.data) > 64<<10 {
		c.flush()
	}
	c.text(&n.Name)
	c.text(&n.Link)
	c.text(&n.Blob)
	number(c, &n.Mode, &n.Links)
	number(c, &n.Size, &n.Blocks, &n.Mtime, &n.Ctime, &n.Saved)
	number(c, &n.Inode.Device, &n.Inode.Number)
	hasIgnore := n.Ignore != nil
	c.flags(&n.Closed, &n.Tracked, &n.Ignored, &hasIgnore)
	if hasIgnore {
		if c.decoding {
			n.Ignore = &Ignore{}
		}
		c.text(&n.Ignore.Gitignore)
		c.text(&n.Ignore.Excludes)
		c.flags(&n.Ignore.Repository)
	}
	for i := range c.length(len(n.Children)) {
		if c.decoding {
			n.Children = append(n.Children, &Node{})
		}
		c.node(n.Children[i])
	}
}

func number[N uint32 | int64 | uint64](c *codec, fields ...*N) {
	for _, field := range fields {
		if !c.decoding {
			c.data = binary.AppendUvarint(c.data, uint64(*field))
		} else if value, size := binary.Uvarint(c.data); size > 0 {
			*field, c.data = N(value), c.data[size:]
		} else {
			c.err = errDamaged
		}
	}
}

func (c *codec) flags(fields ...*bool) {
	var bits uint32
	for i, field := range fields {
		if *field {
			bits |= 1 << i
		}
	}
	number(c, &bits)
	for i := 0; c.decoding && i < len(fields); i++ {
		*fields[i] = bits&(1<<i) != 0
	}
}

func (c *codec) length(n int) int {
	length := uint64(n)
	if number(c, &length); c.decoding && length > uint64(len(c.data)) {
		c.err = errDamaged
		return 0
	}
	return int(length)
}

func (c *codec) text(field *string) {
	if length := c.length(len(*field)); c.decoding {
		*field, c.data = string(c.data[:length]), c.data[length:]
	} else {
		c.data = append(c.data, *field...)
	}
}
