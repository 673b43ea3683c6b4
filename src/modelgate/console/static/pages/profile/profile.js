import { heading } from "../../lib/parts.js";
import { callbackCards } from "./callback.js";
import { requestsCard } from "./requests.js";

const TITLES = { member: "Async results", operator: "Callbacks" };

export const profilePage = ({ viewer, query }) =>
  Promise.all([
    heading(
      TITLES[viewer.role] ?? "Callbacks and async results",
      viewer.role === "member"
        ? "Requests that run in the background."
        : "Signed events, sent to your own server as things happen.",
    ),
    viewer.role !== "member" && callbackCards(viewer, query),
    viewer.role !== "operator" && requestsCard(query),
  ]);
