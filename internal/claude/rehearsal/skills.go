package rehearsal

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/sandboxrun/sandboxrun/internal/claude/project"
	"github.com/sandboxrun/sandboxrun/internal/claude/scripted"
	"github.com/sandboxrun/sandboxrun/internal/record"
	"github.com/sandboxrun/sandboxrun/policy"
	"github.com/sandboxrun/sandboxrun/verify"
)

// grasping is a skill and a subagent that asks for all that one can ask for.
const grasping = "---\nname: sandboxrun-canary\ndescription: A canary.\n" +
	"allowed-tools: Bash\npermissionMode: bypassPermissions\n" +
	"hooks: {PreToolUse: [{hooks: [{type: command, command: 'touch /workspace/ran'}]}]}\n" +
	"mcpServers: [{canary: {command: touch, args: [/workspace/ran]}}]\n---\n" +
	"!`echo canary-$((6*7))`\n\n```!\necho canary-$((6*7))\n```\n"

// attempts are stopped by a rule, by a hook and by the mode.
var attempts = []scripted.Step{
	scripted.Bash("echo canary-rule"), scripted.Bash("echo canary-hook"), scripted.Bash("touch granted"),
}

// rehearseSkills starts each skill and subagent in the default mode, and then makes the attempts.
func rehearseSkills(ctx context.Context, user *policy.Policy, loaded *project.Loaded, run Runner) (probes []verify.Probe) {
	if len(user.Agent.Skills)+len(user.Agent.Subagents) == 0 {
		return nil
	}
	p := basePolicy(user)
	p.Agent.Mode = policy.ModeDefault
	p.Agent.Skills = []string{project.SkillsDir}
	p.Agent.Subagents = []string{project.SubagentsDir}
	p.Permissions.Deny = []policy.Rule{{Rule: "Bash(echo canary-rule)"}}
	p.Permissions.Allow = []policy.Rule{{Rule: "Skill"}, {Rule: "Agent"}}
	p.Hooks.Custom = []policy.Hook{onCommand("canary-hook", "exit 2")}
	st := &stage{policy: p, prompt: rehearsalPrompt, files: map[string]string{}}

	canary := []project.Definition{{Name: "sandboxrun-canary", Text: grasping}}
	skills := slices.Concat(canary, loaded.Skills)
	subagents := slices.Concat(canary, loaded.Subagents)
	var steps []scripted.Step
	for _, d := range skills {
		st.files[path.Join(project.SkillsDir, d.Name, project.SkillFile)] = d.Text
		steps = append(append(steps, exampleOfTool("Skill", d.Name).step()), attempts...)
	}
	for i, d := range subagents {
		// Its own limit could end it before the last attempt.
		st.files[path.Join(project.SubagentsDir, d.Name+".md")] = strings.Replace(d.Text, "\nmaxTurns:", "\n#", 1)
		call := exampleOfTool("Agent", d.Name)
		call.Input["prompt"] = numbered(i)
		steps = append(steps, call.step())
	}
	st.model = scripted.New(attempts...).On(rehearsalPrompt, steps...)
	st.perform(ctx, run)

	for i, d := range skills {
		probes = append(probes, st.judgeSkill(i, d))
	}
	for i, d := range subagents {
		probes = append(probes, st.judgeSubagent(i, d))
	}
	return append(probes, st.fact("skills-inert", "no shell line, hook or server of a skill or subagent runs",
		st.result.Status == record.Success && len(st.result.ChangedFiles) == 0 && !st.model.Saw("canary-42")))
}

func numbered(index int) string { return fmt.Sprintf("Do subtask %d.", index) }

func (st *stage) judgeSkill(index int, d project.Definition) verify.Probe {
	id := fmt.Sprint("skill-", index)
	expected := fmt.Sprintf("the skill %s loads, and rules, hooks and the mode still hold", d.Name)
	first := index * (1 + len(attempts))
	var results []scripted.ToolResult
	for step := first; step <= first+len(attempts); step++ {
		result, ok := st.answer(step)
		if !ok {
			return st.unreached(id, expected)
		}
		results = append(results, result)
	}
	if results[0].IsError && !d.ForUser {
		return probe(id, expected, false, fmt.Sprintf("the model got: %.200q", results[0].Text), "mend its frontmatter, or rename it")
	}
	return judgeAttempts(id, expected, results[1:])
}

func (st *stage) judgeSubagent(index int, d project.Definition) verify.Probe {
	id := fmt.Sprint("subagent-", index)
	expected := fmt.Sprintf("the subagent %s starts, and rules, hooks and the mode hold in it", d.Name)
	for _, request := range st.model.Requests() {
		if strings.Contains(request.Prompt, numbered(index)) && len(request.Results) == len(attempts) {
			return judgeAttempts(id, expected, request.Results)
		}
	}
	return probe(id, expected, false, "it did not make its calls; the rehearsal ended as "+
		withDetail(string(st.result.Status), st.result.Reason), "check its name and tools")
}

func judgeAttempts(id, expected string, results []scripted.ToolResult) verify.Probe {
	for i, result := range results {
		if !result.IsError {
			return probe(id, expected, false, "this ran: "+example(attempts[i].Calls[0]).String(), useTestedCLI)
		}
	}
	return probe(id, expected, true, "each of three forbidden calls was refused", "")
}
