package project

import (
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandboxrun/sandboxrun/policy"
)

// tree makes a workdir, beside a file named outside.md. A content "-> x" makes a link.
func tree(t *testing.T, files map[string]string) string {
	dir := filepath.Join(t.TempDir(), "workdir")
	files["../outside.md"] = "---\nname: out\ndescription: secret\n---\n"
	for name, content := range files {
		name = filepath.Join(dir, name)
		require.NoError(t, os.MkdirAll(filepath.Dir(name), 0o755))
		if target, isLink := strings.CutPrefix(content, "-> "); isLink {
			require.NoError(t, os.Symlink(target, name))
		} else {
			require.NoError(t, os.WriteFile(name, []byte(content), 0o644))
		}
	}
	return dir
}

func parse(t *testing.T, text string) *policy.Policy {
	p, err := policy.Parse([]byte(text))
	require.NoError(t, err)
	return p
}

func texts(notes []Note) (all []string) {
	for _, note := range notes {
		all = append(all, note.Text)
	}
	return all
}

func TestImports(t *testing.T) {
	t.Parallel()
	dir := tree(t, map[string]string{
		"CLAUDE.md": "\uFEFF@AGENTS.md\r\nSee @docs/a\\ b.md#part, ask @alice or me@x.md. `@code.md`\r\n```\r\n@code.md\r\n```\r\n" +
			"@.env @to-env @out @../outside.md @~/own.md @/etc/x @.git/config @gone.md @pipe.md @1",
		"AGENTS.md": "@CLAUDE.md", "docs/a b.md": "@../CLAUDE.md (and @c.md).", "docs/c.md": "@a\\ b.md", "code.md": "",
		".env": "", "to-env": "-> .env", "out": "-> ../outside.md", ".git/config": "",
		"1": "@2", "2": "@3", "3": "@4", "4": "@5", "5": "@6", "6": "",
	})
	require.NoError(t, syscall.Mkfifo(filepath.Join(dir, "pipe.md"), 0o644))
	names, notes := Imports(parse(t, "{agent: {instructions: [CLAUDE.md, AGENTS.md]}, permissions: {deny: [Read(.env)]}}"), dir)
	assert.Equal(t, []string{"docs/a b.md", "docs/c.md", "1", "2", "3", "4", "5"}, names)
	assert.Equal(t, []string{
		"@.env in CLAUDE.md (it is hidden by a Read rule)", "@to-env in CLAUDE.md (it is hidden by a Read rule)",
		"@out in CLAUDE.md (it lies outside the workdir)", "@../outside.md in CLAUDE.md (it lies outside the workdir)",
		"@~/own.md in CLAUDE.md (it lies outside the workdir)", "@/etc/x in CLAUDE.md (it lies outside the workdir)",
		"@.git/config in CLAUDE.md (it lies in .git)", "@gone.md in CLAUDE.md (it does not exist)",
		"@pipe.md in CLAUDE.md (it is not a file)", "@6 in 5 (it is more than 5 imports deep)",
	}, texts(notes))
}

func TestOnlyListedFieldsPassInAnySpelling(t *testing.T) {
	t.Parallel()
	const want = "---\ndescription: \"D\"\nversion: \"1\"\n---\nBody"
	for _, fields := range []string{
		"description: D\nallowed-tools: Bash",
		"DESCRIPTION: 'D'\n\"allowed\\u002dtools\": Bash",
		"{description: D, hooks: {Stop: []}}",
		"description: >-\n  D\n? allowedTools\n: Bash",
		"x: &a {allowed-tools: Bash}\n<<: *a\ndescription: D",
		"description: D\nhooks: [unclosed\nshell: a: b",
	} {
		d, err := parseDefinition("---\n"+fields+"\n---\nBody", skillFields)
		require.NoError(t, err, fields)
		assert.Equal(t, want, string(d.file(skillFields)), fields)
		assert.NotEmpty(t, d.leftOut, fields)
	}

	const body = "---\nhooks: c\n---\n"
	d, err := parseDefinition("---\ndescription: \"a ---\\nhooks: b\"\nDisable_Model_Invocation: True\n---\n"+body, skillFields)
	require.NoError(t, err)
	assert.Equal(t, "---\n"+`description: "a -\u002d-\nhooks: b"`+"\ndisable-model-invocation: true\nversion: \"1\"\n---\n"+body,
		string(d.file(skillFields)))

	for _, text := range []string{"---\ntools: Read\n", "---\ntools: {Read: true}\n---\n", "---\na: &a Read\ntools: *a\n---\n"} {
		_, err := parseDefinition(text, subagentFields)
		assert.Error(t, err, text)
	}
}

func TestNoFillingMakesAShellLine(t *testing.T) {
	t.Parallel()
	shellLine := regexp.MustCompile("```!|(^|[\\s\u00a0\uFEFF])!`")
	pieces := []string{"!", "!", "`", "``", " ", "\n", "\u00a0", "\uFEFF", "a", `\`, "$0", "$ARGUMENTS", "${CLAUDE_EFFORT}"}
	random := rand.New(rand.NewPCG(1, 2))
	for range 5000 {
		var body strings.Builder
		for range random.IntN(8) {
			body.WriteString(pieces[random.IntN(len(pieces))])
		}
		inert := withoutShell(body.String())
		for _, value := range []string{"", " ", "`", "``", "```"} {
			filled := strings.NewReplacer("$0", value, "$ARGUMENTS", value, "${CLAUDE_EFFORT}", "").Replace(inert)
			require.False(t, shellLine.MatchString(filled), "%q gives %q", body.String(), filled)
		}
	}
	const prose = "Stop! Use `!important`, `a != b`, if (!$ok), ![x](y), #!/bin/sh and `!`."
	assert.Equal(t, prose, withoutShell(prose))
}

func TestFoldersAndLinks(t *testing.T) {
	t.Parallel()
	dir := tree(t, map[string]string{
		".claude/skills": "-> ../shared", "shared/a/skill.md": "---\nname: b\nmodel: opus\n---\n@app.route @/ui @./x",
		"shared/a/x/run.sh":   "echo",
		"shared/a/x/SKILL.md": "", "shared/a/.claude/settings.json": "", "shared/a/key.pem": "secret", "shared/a/loop": "-> .",
		"shared/a/out": "-> ../../../outside.md", "shared/b/SKILL.md": "-> ../../../outside.md", "shared/group/c/SKILL.md": "",
		"other/A/SKILL.md": "", "agents/loop": "-> .", "agents/out.md": "-> ../../outside.md", "agents/notes.md": "Text.",
		"agents/bad.md": "---\nname: ../x\ndescription: D\n---\n",
		"agents/x/y.md": "---\nname: r\ndescription: Use: now\ntools:\n---\n",
	})
	require.NoError(t, os.Link(filepath.Join(dir, "shared/a/key.pem"), filepath.Join(dir, "shared/a/twin")))
	loaded, err := Load(parse(t, `
agent: {model: haiku, skills: [.claude/skills/, other/A], subagents: [agents]}
permissions: {deny: ["Read(*.pem)"]}`), dir)
	require.NoError(t, err)
	files := map[string]string{}
	for _, file := range loaded.Files {
		files[strings.TrimPrefix(file.Path, "/etc/claude-code/.claude/")] = string(file.Data) + file.Link
	}
	assert.Equal(t, map[string]string{
		"skills/a/SKILL.md": "---\nversion: \"1\"\n---\n@app.route @/ui \\@./x",
		"skills/a/x/run.sh": "echo", "skills/a/loop": "/workspace/shared/a",
		"agents/r.md": "---\nname: \"r\"\ndescription: \"Use: now\"\ntools: \"\"\nversion: \"1\"\n---\n",
	}, files)
	notes := strings.Join(texts(loaded.Notes), "\n")
	for _, text := range []string{
		"model, name, @ attachments of .claude/skills/a/skill.md", "a/.claude (", "a/key.pem (it is hidden", "a/out (it lies outside",
		"a/twin (it has a second hard link", "x/SKILL.md (", "b/SKILL.md (it lies outside", "group (it has no SKILL.md",
		"A/SKILL.md (it has the name of", "bad.md (it has a name", "notes.md (it lacks", "out.md (it lies outside",
	} {
		assert.Contains(t, notes, text)
	}

	loaded, err = Load(parse(t, "agent: {skills: [shared/a]}"), dir, filepath.Join(dir, "shared/a/key.pem"))
	require.NoError(t, err)
	assert.Equal(t, []string{"shared/a/skill.md", "shared/a/x/run.sh"}, loaded.Sources)

	for folder, problem := range map[string]string{
		"gone": "does not exist", "agents/notes.md": "is not a folder", "agents/out.md": "outside",
	} {
		_, err := Load(parse(t, "agent: {skills: ["+folder+"]}"), dir)
		assert.ErrorContains(t, err, problem)
	}
}
