package evidence

// A Spelling is what the probe found under another spelling of a mounted path.
type Spelling struct {
	// Open is the outcome of opening it, with no access to its content.
	Open string
	// Listed says that its directory has an entry of exactly that name.
	Listed bool `json:",omitempty"`
	// Opened and Original are the kernel's own names for what the two spellings lead to.
	Opened, Original string `json:",omitempty"`
}
