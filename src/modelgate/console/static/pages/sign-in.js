import { post } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { form, text, wide } from "../lib/forms.js";
import { code, notice } from "../lib/parts.js";

export const brand = () => h("div.brand", h("img", { src: "/console/static/logo.svg", alt: "" }), "Model Gate");

export const signInPage = (onSignedIn, message) =>
  h(
    "main.sign-in",
    brand(),
    h(
      "section.card",
      h("h1", "Sign in"),
      message && notice("warn", message),
      form({
        fields: [
          wide(
            text("secret", "API key or admin token", {
              type: "password",
              required: true,
              autocomplete: "current-password",
              placeholder: "mg-…",
            }),
          ),
        ],
        submit: "Sign in",
        action: async (values) => onSignedIn(await post("/console/session", values)),
      }),
    ),
    h(
      "p",
      "A new gateway writes its first key and its admin token to ",
      code("credentials.env"),
      " in its data folder.",
    ),
  );
