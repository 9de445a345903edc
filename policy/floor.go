package policy

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
)

const (
	floorVariable = "SANDBOXRUN_FLOOR"
	systemFloor   = "/etc/sandboxrun/floor.yaml"
)

// held is what floors have made of a policy, so that they are not added twice.
type held struct {
	floors    []*Policy
	deny, ask []Rule
	gate      string
}

// WithFloors returns the policy that is in force under the floors: the machine's
// /etc/sandboxrun/floor.yaml, those in SANDBOXRUN_FLOOR, files, and any that p
// is already under. A floor is a policy that a run can only tighten. Each thing
// that p asks for beyond one is an *Error, and so is a floor that cannot be read.
//
// Every start calls WithFloors. Call it yourself only to name further files.
func (p *Policy) WithFloors(files ...string) (*Policy, error) {
	floors := slices.Clone(p.Floors())
	for _, file := range slices.Concat(machineFloors(), files) {
		path, _ := filepath.Abs(file) // Load reports it
		if slices.ContainsFunc(floors, func(f *Policy) bool { return f.File == path }) {
			continue
		}
		floor, err := loadFloor(file)
		if err != nil {
			return nil, err
		}
		floors = append(floors, floor)
	}
	if len(floors) == 0 {
		return p, nil
	}
	j := &joiner{asked: p, run: new(*p), floors: floors}
	j.join()
	if err := errors.Join(j.breaches...); err != nil {
		return nil, err
	}
	j.run.held = &held{floors, slices.Clone(j.run.Permissions.Deny), slices.Clone(j.run.Permissions.Ask), j.run.Hooks.Gate.Run}
	return j.run, nil
}

// Floors lists the floors that [Policy.WithFloors] has put under p, the machine's first.
func (p *Policy) Floors() []*Policy {
	if p.held == nil {
		return nil
	}
	return p.held.floors
}

// Floor returns the file of the floor that added the hook, or "".
func (h Hook) Floor() string { return h.floor }

// CapMode returns mode if p's floors permit it. Otherwise it returns the highest
// that they do permit, and an *Error that names the floor.
func (p *Policy) CapMode(mode Mode) (capped Mode, err error) {
	capped = mode
	for _, floor := range p.Floors() {
		if most := floor.Agent.Mode; most != "" && slices.Index(modes, capped) > slices.Index(modes, most) {
			capped = most
			err = breach(floor, "agent.mode", fmt.Sprintf("the mode %s is above %s", mode, most))
		}
	}
	return capped, err
}

func machineFloors() (files []string) {
	// Only a floor that is surely not there is none.
	if _, err := os.Lstat(systemFloor); !errors.Is(err, fs.ErrNotExist) {
		files = append(files, systemFloor)
	}
	return append(files, filepath.SplitList(os.Getenv(floorVariable))...)
}

func loadFloor(file string) (*Policy, error) {
	if file == "" {
		return nil, errorf("the name of a floor is empty").withFix("name a file, in --floor and in %s", floorVariable)
	}
	floor, err := Load(file)
	if err == nil {
		err = floor.Validate()
	}
	if err != nil {
		return nil, errors.Join(errorf("the floor %s cannot be used, and nothing runs without it", file), err)
	}
	return floor, nil
}

// breach names the floor's line, or the file alone if it has no such key.
func breach(floor *Policy, key, what string) *Error {
	place := floor.File
	if line := floor.Line(key); key != "" && line > 0 {
		place = fmt.Sprintf("%s: line %d", place, line)
	}
	return errorf("%s, and so goes past the floor (%s)", what, place).withFix("stay within the floor, or ask its owner to change it")
}
