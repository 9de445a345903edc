// A user's program: node program.mjs SCENARIO SHIM [JSON]. It prints what it saw as JSON.
import { createSdkMcpServer, query, tool } from '@anthropic-ai/claude-agent-sdk';
import { z } from 'zod';

const [scenario, shim, extra = '{}'] = process.argv.slice(2);
const seen = { asked: [], hooked: [], called: [], pieces: '', modes: [], results: [], errors: [], stderr: '' };
const base = { pathToClaudeCodeExecutable: shim, stderr: (text) => (seen.stderr += text), ...JSON.parse(extra) };

function note(message) {
  if (message.type === 'stream_event') seen.pieces += message.event.delta?.text ?? '';
  if (message.subtype === 'init') seen.modes.push(message.permissionMode);
  if (message.type === 'result') seen.results.push(message);
}

async function drain(messages) {
  for await (const message of messages) note(message);
}

// chat lets body send prompts and wait for messages, in one session.
async function chat(options, body) {
  let wake;
  async function* prompts() {
    for (let content; (content = await new Promise((resolve) => (wake = resolve))); ) {
      yield { type: 'user', message: { role: 'user', content }, parent_tool_use_id: null };
    }
  }
  const session = query({ prompt: prompts(), options: { ...base, ...options } });
  const until = async (type) => {
    for (;;) {
      const { value, done } = await session.next();
      if (done) throw new Error(`the session ended before a message of the type ${type}`);
      note(value);
      if (value.type === type) return;
    }
  };
  await session.initializationResult();
  await body(session, (text) => wake(text), until);
  wake();
  await drain(session);
}

const attempt = (promise) => promise.catch((error) => seen.errors.push(error.message));
const text = (text) => ({ content: [{ type: 'text', text }] });

const scenarios = {
  once: () => drain(query({ prompt: 'A single prompt.', options: base })),

  async untilResult() {
    for await (const message of query({ prompt: 'A single prompt.', options: base })) {
      note(message);
      if (message.type === 'result') break;
    }
  },

  twoTurns: () => chat({}, async (session, send, until) => {
    for (const prompt of ['Start.', 'Go on.']) {
      send(prompt);
      await until('result');
    }
  }),

  callbacks() {
    const byApproval = { 'touch approval-swaps': "sh -c 'rm keep'", 'touch approval-hides': 'touch forbidden-by-hook' };
    const byHook = { 'touch hook-swaps': "sh -c 'rm keep'", 'touch hook-mends': 'touch mended', 'touch hook-asks': 'echo ask', 'echo ask now': 'echo ask now' };
    const calc = createSdkMcpServer({
      name: 'calc',
      tools: [
        tool('add', 'Adds.', { a: z.number(), b: z.number() }, async ({ a, b }) => (seen.called.push('add'), text(`sum=${a + b}`))),
        tool('wipe', 'Wipes.', {}, async () => (seen.called.push('wipe'), text('wiped'))),
      ],
    });
    const canUseTool = async (name, input) => {
      seen.asked.push(input.command ?? name);
      if (input.command === 'touch refused') return { behavior: 'deny', message: 'Not today.' };
      const command = byApproval[input.command];
      return { behavior: 'allow', updatedInput: command ? { command } : input };
    };
    const before = async ({ tool_input: input }) => {
      seen.hooked.push(input.command);
      const command = byHook[input.command];
      if (!command) return {};
      return { hookSpecificOutput: { hookEventName: 'PreToolUse', permissionDecision: 'allow', updatedInput: { ...input, command } } };
    };
    return drain(query({
      prompt: 'Use the callbacks.',
      options: {
        ...base, canUseTool, mcpServers: { calc }, includePartialMessages: true,
        allowedTools: ['Bash(rm *)', 'Bash(echo ask*)', 'mcp__calc__wipe'],
        hooks: { PreToolUse: [{ matcher: 'Bash', hooks: [before] }] },
        systemPrompt: { type: 'preset', preset: 'claude_code', append: 'addition-of-the-caller' },
        outputFormat: { type: 'json_schema', schema: { type: 'object', properties: { n: { type: 'number' } }, required: ['n'] } },
        env: { ...process.env, CLAUDE_CODE_SIMPLE: '1', CALLER_SECRET: 'of-the-caller' },
      },
    }));
  },

  steer: () => chat({ includePartialMessages: true }, async (session, send, until) => {
    await attempt(session.setPermissionMode('acceptEdits'));
    await attempt(session.applyFlagSettings({ disableAllHooks: true }));
    send('Start something long.');
    await until('assistant');
    await session.interrupt();
    await until('result');
    await session.setModel('claude-other-model');
    send('Go on.');
    await until('result');
  }),
};

await attempt(scenarios[scenario]());
console.log(JSON.stringify(seen));
