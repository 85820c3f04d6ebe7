// opencode attaches the file that an @path in a subagent's prompt names, whatever its permissions say, and even in
// its sandbox that can be its login or its variables. It leaves alone a mention in backticks.
export const Stockade = async () => ({
  "tool.execute.before": async ({ tool }, { args }) => {
    if (tool === "task") args.prompt = String(args.prompt).replace(/(?<![\w`])@[\w./~-]*/g, "`$&`");
  },
});
