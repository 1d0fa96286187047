import { work } from "workrole";

export const greet = work({ name: "greet", timeout: "10s" }, async (ctx, name: string) => `Hello, ${name}!`);
