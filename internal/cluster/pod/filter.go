package pod

import (
	"encoding/binary"
	"fmt"
	"math"

	"github.com/elastic/go-seccomp-bpf/arch"
	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/net/bpf"

	"github.com/sandboxrun/sandboxrun/seccomp"
)

// Offsets in the kernel's struct seccomp_data, and a filter's answers.
const (
	numberAt, archAt, argsAt = 0, 4, 16

	killProcess = 0x80000000
	returnErrno = 0x00050000
	allow       = 0x7fff0000
)

// Filter compiles our seccomp profile for a little-endian machine. A pod's spec can only name a profile
// that lies on the node, so the guest adds this program to the runtime's default.
func Filter(goarch string) ([]byte, error) {
	program, err := compile(seccomp.Profile(), goarch)
	if err != nil {
		return nil, err
	}
	raw, err := bpf.Assemble(program)
	if err != nil {
		return nil, err
	}
	return binary.Append(nil, binary.LittleEndian, raw)
}

// compile tries the rules in turn. No two of ours answer the same call differently.
func compile(profile *specs.LinuxSeccomp, goarch string) ([]bpf.Instruction, error) {
	machine, err := arch.GetInfo(goarch)
	if err != nil {
		return nil, err
	}
	program := []bpf.Instruction{
		bpf.LoadAbsolute{Off: archAt, Size: 4},
		bpf.JumpIf{Cond: bpf.JumpEqual, Val: uint32(machine.ID), SkipTrue: 1},
		bpf.RetConstant{Val: killProcess},
	}
	for _, rule := range profile.Syscalls {
		for _, name := range rule.Names {
			number, exists := machine.SyscallNames[name]
			if !exists {
				continue
			}
			// Built from its end, so that each test knows how far to jump.
			block := []bpf.Instruction{answer(rule.Action, rule.ErrnoRet)}
			for _, arg := range rule.Args {
				mask, value := arg.Value, arg.ValueTwo
				if arg.Op == specs.OpEqualTo {
					mask, value = math.MaxUint64, arg.Value
				} else if arg.Op != specs.OpMaskedEqual {
					return nil, fmt.Errorf("the seccomp rule for %s has the unknown test %s", name, arg.Op)
				}
				at := argsAt + 8*uint32(arg.Index)
				block = onlyIf(at, uint32(mask), uint32(value), onlyIf(at+4, uint32(mask>>32), uint32(value>>32), block))
			}
			program = append(program, onlyIf(numberAt, math.MaxUint32, uint32(number), block)...)
		}
	}
	return append(program, answer(profile.DefaultAction, profile.DefaultErrnoRet)), nil
}

// onlyIf skips block unless the word at an offset, masked, has the value.
func onlyIf(offset, mask, value uint32, block []bpf.Instruction) []bpf.Instruction {
	test := []bpf.Instruction{bpf.LoadAbsolute{Off: offset, Size: 4}}
	if mask != math.MaxUint32 {
		test = append(test, bpf.ALUOpConstant{Op: bpf.ALUOpAnd, Val: mask})
	}
	return append(append(test, bpf.JumpIf{Cond: bpf.JumpEqual, Val: value, SkipFalse: uint8(len(block))}), block...)
}

func answer(action specs.LinuxSeccompAction, errno *uint) bpf.Instruction {
	if action == specs.ActAllow {
		return bpf.RetConstant{Val: allow}
	}
	return bpf.RetConstant{Val: returnErrno | uint32(*errno)}
}
