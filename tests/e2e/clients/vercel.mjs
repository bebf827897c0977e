// An agent on the Vercel AI SDK: one tool call, then a streamed answer.
import { createOpenAI } from "@ai-sdk/openai";
import { stepCountIs, streamText, tool } from "ai";
import { z } from "zod";

const base = process.argv[2];
const weather = tool({
  inputSchema: z.object({ city: z.string() }),
  execute: async ({ city }) => (await fetch(`${base}/weather?city=${city}`)).text(),
});
const result = streamText({
  model: createOpenAI({ baseURL: `${base}/v1`, apiKey: "none" }).chat("gpt-test"),
  prompt: process.env.QUESTION ?? "How is Oslo?",
  tools: { weather },
  stopWhen: stepCountIs(3),
});
console.log(await result.text);
