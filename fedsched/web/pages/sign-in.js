// Signing in, with a token or a one-time link.
import { hasSession, signIn } from "../lib/api.js";
import { html, useEffect, useState } from "../lib/html.js";
import { Trouble, useAction } from "../lib/parts.js";
import { replace } from "../lib/route.js";

export function SignIn({ problem, onDone }) {
  const [run, { busy, error }] = useAction((token) => signIn({ token }).then(onDone));
  useEffect(() => {
    document.title = "Sign in · fedsched";
    document.getElementById("token").focus();
  }, []);
  const submit = (event) => {
    event.preventDefault();
    run(event.target.token.value);
  };
  return html`
    <main class="entrance">
      <form class="card" onSubmit=${submit}>
        <img src="ui/static/logo.svg" alt="" />
        <h1>Sign in to fedsched</h1>
        <p class="soft">Run <code>fedsched ui</code> to open this page signed in, or paste your token.</p>
        <${Trouble} error=${error ?? problem} />
        <label>Token<input id="token" name="token" type="password" required autocomplete="current-password" /></label>
        <button class="primary" aria-busy=${busy}>Sign in</button>
        <p class="soft">An admin makes a token with <code>fedsched token create</code>.</p>
      </form>
    </main>`;
}

// Redeems the one-time link that `fedsched ui` prints.
export function Enter({ code }) {
  const [problem, setProblem] = useState();
  const enter = () => replace("#/jobs");
  useEffect(() => {
    history.replaceState(null, "", "#/jobs");
    signIn({ code }).then(enter, (error) => (hasSession() ? enter() : setProblem(error)));
  }, []);
  return problem && html`<${SignIn} problem=${problem} onDone=${enter} />`;
}
