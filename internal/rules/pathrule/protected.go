package pathrule

// Protected returns the patterns of the files that programs on the host run or
// obey without asking. They are read-only in every sandbox unless the policy's
// workdir.unprotect lifts them.
func Protected() []string {
	return []string{
		// Agents.
		".claude/", ".mcp.json", ".codex/", ".gemini/", ".cursor/",
		// Shells.
		".envrc", ".direnv/",
		// Editors.
		"**/.vscode/tasks.json", "**/.vscode/launch.json", "**/.vscode/settings.json", "**/.vscode/mcp.json",
		"*.code-workspace", ".idea/", ".zed/", ".devcontainer/", ".devcontainer.json",
		".exrc", ".nvimrc", ".nvim.lua", ".dir-locals.el",
		// What installed git hooks hand over to.
		".husky/", "/.githooks/", "/.pre-commit-config.yaml",
		"/{.,}lefthook{,-local}.{yml,yaml,toml,json}", "/.lefthook/",
		// CI.
		"/.github/workflows/", "/.github/actions/", "/.gitea/workflows/", "/.forgejo/workflows/",
		"/.gitlab-ci.yml", "/.circleci/", "/.buildkite/", "/.travis.yml", "/Jenkinsfile",
		"/azure-pipelines.yml", "/bitbucket-pipelines.yml",
	}
}
