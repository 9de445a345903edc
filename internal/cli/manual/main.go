// Command manual writes what is generated from sandboxrun's tree of commands.
//
//	manual reference FILE   the command reference, docs/commands.md
//	manual release DIR      the man pages and shell completions of a release
package main

import (
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/cobra/doc"

	"github.com/sandboxrun/sandboxrun/internal/cli"
)

func main() {
	var err error
	switch args := os.Args[1:]; {
	case len(args) == 2 && args[0] == "reference":
		err = os.WriteFile(args[1], []byte(reference(cli.Root())), 0o644)
	case len(args) == 2 && args[0] == "release":
		err = release(cli.Root(), args[1])
	default:
		err = errors.New("usage: manual reference FILE | manual release DIR")
	}
	if err != nil {
		log.Fatal(err)
	}
}

// visible lists the commands below parent, each before its own subcommands.
func visible(parent *cobra.Command) []*cobra.Command {
	var all []*cobra.Command
	for _, cmd := range parent.Commands() {
		if cmd.IsAvailableCommand() {
			all = append(all, cmd)
			all = append(all, visible(cmd)...)
		}
	}
	return all
}

func reference(root *cobra.Command) string {
	var index, pages strings.Builder
	for _, cmd := range visible(root) {
		name := strings.TrimPrefix(cmd.CommandPath(), root.Name()+" ")
		fmt.Fprintf(&index, "| [`%s`](#%s) | %s |\n", name, strings.ReplaceAll(name, " ", "-"), cmd.Short)

		// Help is laid out for a terminal, and its * and _ are not Markdown's.
		help := []string{cmd.UseLine(), cmd.Long}
		if cmd.HasExample() {
			help = append(help, "Examples:\n"+cmd.Example)
		}
		if cmd.HasAvailableFlags() {
			help = append(help, "Flags:\n"+cmd.Flags().FlagUsagesWrapped(110))
		}
		fmt.Fprintf(&pages, "\n## %s\n\n%s.\n\n```text\n%s\n```\n", name, cmd.Short, paragraphs(help))
	}
	return "<!-- Generated from the program's help by `make docs`. Do not edit. -->\n\n# Commands\n\n" +
		"Results go to stdout, progress and errors to stderr.\n" +
		"`sandboxrun completion --help` shows how to set up completion in your shell.\n\n" +
		"| Command | Job |\n|---|---|\n" + index.String() + pages.String()
}

func paragraphs(texts []string) string {
	var kept []string
	for _, text := range texts {
		if text = strings.TrimSpace(text); text != "" {
			kept = append(kept, text)
		}
	}
	return strings.Join(kept, "\n\n")
}

func release(root *cobra.Command, dir string) error {
	man := filepath.Join(dir, "man", "man1")
	completions := filepath.Join(dir, "completions")
	if err := errors.Join(os.MkdirAll(man, 0o755), os.MkdirAll(completions, 0o755)); err != nil {
		return err
	}
	err := errors.Join(
		root.GenBashCompletionFileV2(filepath.Join(completions, "sandboxrun.bash"), true),
		root.GenZshCompletionFile(filepath.Join(completions, "_sandboxrun")),
		root.GenFishCompletionFile(filepath.Join(completions, "sandboxrun.fish"), true),
	)
	root.DisableAutoGenTag = true
	header := &doc.GenManHeader{Section: "1", Source: "sandboxrun", Manual: "sandboxrun manual"}
	return errors.Join(err, doc.GenManTree(root, header, man))
}
