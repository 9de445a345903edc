package pod

import (
	"encoding/binary"
	"flag"
	"slices"
	"testing"

	"github.com/elastic/go-seccomp-bpf/arch"
	"github.com/opencontainers/runtime-spec/specs-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/bpf"
	"pgregory.net/rapid"

	"github.com/sandboxrun/sandboxrun/seccomp"
)

// answers returns those of every rule that matches a call, or else the default.
func answers(profile *specs.LinuxSeccomp, name string, args []uint64) (all []bpf.Instruction) {
	for _, rule := range profile.Syscalls {
		if slices.Contains(rule.Names, name) && !slices.ContainsFunc(rule.Args, func(a specs.LinuxSeccompArg) bool {
			if a.Op == specs.OpEqualTo {
				return args[a.Index] != a.Value
			}
			return args[a.Index]&a.Value != a.ValueTwo
		}) {
			all = append(all, answer(rule.Action, rule.ErrnoRet))
		}
	}
	if len(all) == 0 {
		all = append(all, answer(profile.DefaultAction, profile.DefaultErrnoRet))
	}
	return slices.Compact(all)
}

// run gives the machine each word as big-endian, which is how it loads them.
func run(t require.TestingT, vm *bpf.VM, id uint32, number int, args []uint64) bpf.Instruction {
	words := []uint32{uint32(number), id, 0, 0}
	for _, arg := range args {
		words = append(words, uint32(arg), uint32(arg>>32))
	}
	data, _ := binary.Append(nil, binary.BigEndian, words)
	result, err := vm.Run(data)
	require.NoError(t, err)
	return bpf.RetConstant{Val: uint32(result)}
}

func TestTheFilterAnswersAsTheProfileDoes(t *testing.T) {
	require.NoError(t, flag.Set("rapid.seed", "1"))
	profile := seccomp.Profile()
	telling := []uint64{0, 0, 0, 1 << 32, 1<<64 - 1}
	for _, rule := range profile.Syscalls {
		for _, arg := range rule.Args {
			telling = append(telling, arg.Value, arg.ValueTwo, arg.Value|1<<32)
		}
	}
	for _, machine := range []*arch.Info{arch.X86_64, arch.AARCH64} {
		program, err := compile(profile, machine.Name)
		require.NoError(t, err)
		assert.Less(t, len(program), 4096, "the kernel's limit")
		vm, err := bpf.NewVM(program)
		require.NoError(t, err)
		assert.Equal(t, bpf.RetConstant{Val: killProcess}, run(t, vm, uint32(arch.I386.ID), 0, make([]uint64, 6)))
		const x32Write, enosys = 1<<30 | 1, 38
		assert.Equal(t, bpf.RetConstant{Val: returnErrno | enosys}, run(t, vm, uint32(machine.ID), x32Write, make([]uint64, 6)))

		rapid.Check(t, func(t *rapid.T) {
			args := rapid.SliceOfN(rapid.SampledFrom(telling), 6, 6).Draw(t, "args")
			for number, name := range machine.SyscallNumbers {
				require.Equal(t, answers(profile, name, args), []bpf.Instruction{run(t, vm, uint32(machine.ID), number, args)}, name)
			}
		})
	}
}

// A call that the library's table lacks would be refused in a pod alone.
func TestEveryAllowedCallHasANumber(t *testing.T) {
	for _, rule := range seccomp.Profile().Syscalls {
		for _, name := range rule.Names {
			assert.Contains(t, arch.X86_64.SyscallNames, name)
		}
	}
}
