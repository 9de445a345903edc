package run

import (
	"context"
	"maps"
	"slices"

	"github.com/sandboxrun/sandboxrun/internal/record"
	"github.com/sandboxrun/sandboxrun/internal/run/services"
)

// WithServices calls work once the policy's services are ready, and ends them after it.
// It first warns of the programs that they or the commands name and that the sandbox lacks.
func (j *Job) WithServices(ctx context.Context, commands []Command, work func() error) error {
	p := j.config.Options.Policy
	for _, name := range slices.Sorted(maps.Keys(p.Services)) {
		key := "services." + name
		commands = append(commands, Command{key, p.Services[name].Run}, Command{key + ".ready", p.Services[name].Ready})
	}
	missing := j.warnOfMissing(ctx, commands)
	j.Services = services.New(j.Sandbox, p.Services, j.Dir, func(name string) *record.OutputLog {
		if j.apart {
			name += ".gate"
		}
		return j.Dir.OutputLog(record.ServiceLog(name))
	})
	err := j.Services.Start(ctx)
	if err == nil {
		err = work()
	} else {
		j.end(record.SetupFailed, err.Error())
	}
	warnings, closeErr := j.Services.Close()
	j.Result.Warnings = append(j.Result.Warnings, warnings...)
	j.fault(closeErr)
	if j.Result.Status != record.Success {
		j.Result.Hints = append(j.Result.Hints, missing...)
	}
	return err
}
