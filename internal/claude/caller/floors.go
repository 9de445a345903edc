package caller

import (
	"fmt"

	"github.com/sandboxrun/sandboxrun/policy"
)

// leaveToFloor refuses a caller's own choice for a key that a floor has.
func leaveToFloor(p *policy.Policy, key string) error {
	for _, floor := range p.Floors() {
		if line := floor.Line(key); line > 0 {
			return fmt.Errorf("the floor decides on %s (%s: line %d): leave this out, and use the policy", key, floor.File, line)
		}
	}
	return nil
}

func checkModel(p *policy.Policy, name string) error {
	if name == p.Agent.Model {
		return nil
	}
	return leaveToFloor(p, "agent.model")
}
