// Shows frames that the simulator recorded. It knows how to draw a step, and nothing of the protocol.
"use strict";
const $ = (selector) => document.querySelector(selector);
const all = (selector) => [...document.querySelectorAll(selector)];
const course = JSON.parse($("#course").textContent);
const MOVE_MS = 700;
const READ_MS_PER_CHARACTER = 35;

// `shown` counts the frames so far: 0 is the moment before the first.
let lesson, picks, run, shown, guesses, playTimer, motion;

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function openLesson(index) {
  if (!course.lessons[index]) return;
  lesson = course.lessons[index];
  picks = [...lesson.picks];
  $("#lesson").selectedIndex = index;
  $("#intro").textContent = lesson.intro;
  $("#takeaway").textContent = lesson.takeaway;
  document.body.classList.toggle("by-pair", lesson.byPair);
  $("#onward").hidden = index === course.lessons.length - 1;
  $("#choices").replaceChildren(...lesson.choices.map(choiceGroup));
  history.replaceState(null, "", "#" + lesson.name);
  openRun();
  scrollTo(0, 0);
}

function pickButton(row, column, text) {
  const onclick = () => {
    picks[row] = column;
    openRun();
  };
  return element("button", { onclick }, text);
}

function choiceGroup(choice, row) {
  const buttons = choice.options.map((text, column) => pickButton(row, column, text));
  return element("div", { role: "group", ariaLabel: choice.label }, element("span", {}, choice.label), ...buttons);
}

function openRun() {
  run = lesson.runs[picks.join()];
  guesses = new Map();
  all("#choices div").forEach((group, row) =>
    group.querySelectorAll("button").forEach((button, column) => (button.ariaPressed = column === picks[row])),
  );
  $("#bars").style.minWidth = `${run.widthRem}rem`;
  $("#end").textContent = run.end;
  $("#result").textContent = run.result;
  const [main] = lesson.choices;
  const others = (main?.options ?? []).map((text, column) => pickButton(0, column, `Try ${main.label}: ${text}`));
  $("#others").replaceChildren(...others.filter((_, column) => column !== picks[0]));
  jump(0);
}

function jump(count) {
  setPlaying(false);
  show(count);
}

function show(count) {
  shown = Math.max(0, Math.min(count, run.frames.length));
  const frame = run.frames[shown - 1];
  $("main").className = frame?.tone ?? "plain";
  $("#back").disabled = $("#restart").disabled = !shown;
  $("#next").disabled = shown === run.frames.length;
  drawStory(frame);
  drawQuestion();
  drawNode(frame);
  drawDescriptors(frame);
  drawTimeline();
  if (shown) $("#story").scrollIntoView({ block: "nearest" });
}

function drawStory(frame) {
  all("#phases li").forEach((item) => (item.ariaCurrent = item.dataset.stage === frame?.stage));
  $("#overview").hidden = shown > 0;
  $("#ending").hidden = shown < run.frames.length;
  $("#sentence").textContent = frame?.text ?? "Nothing has been sent yet. Press Next, or Play.";
  if (!frame) return $("#when").replaceChildren("Before the first step");
  const span = frame.duration === "0" ? `at ${frame.from} ns` : `from ${frame.from} to ${frame.to} ns`;
  const label = element("b", {}, `${frame.label} ${frame.who}`);
  $("#when").replaceChildren(`Step ${shown} · `, label, " · ", element("span", { id: "time" }, span));
}

const question = () => ($("#asking").checked && run.frames[shown]?.question) || null;

function drawQuestion() {
  const asked = question();
  $("#question").hidden = !asked;
  if (!asked) return;
  const tried = guesses.get(shown) ?? [];
  const last = asked.options[tried.at(-1)];
  $("#prompt").textContent = asked.prompt;
  $("#explanation").replaceChildren(
    ...(last ? [element("b", {}, last.is_right ? "✓ Right. " : "✗ Not here. "), last.explanation] : []),
  );
  $("#options").replaceChildren(
    ...asked.options.map((option, index) => {
      const [className, sign] = !tried.includes(index) ? ["", `${index + 1}.`] : option.is_right ? ["good", "✓"] : ["bad", "✗"];
      return element("button", { className, onclick: () => guess(index) }, `${sign} ${option.text}`);
    }),
  );
}

function guess(index) {
  if (!question()?.options[index]) return;
  guesses.set(shown, [...(guesses.get(shown) ?? []), index]);
  drawQuestion();
  $("#story").scrollIntoView({ block: "nearest" });
}

function mark(part, isActive, state = "") {
  part.classList.toggle("active", Boolean(isActive));
  part.querySelector(".state")?.replaceChildren(isActive ? state : "");
}

function drawNode(frame) {
  const touches = (...lanes) => lanes.every((lane) => frame?.route.split("-").includes(lane));
  const { src, dst } = frame?.descriptors[0] ?? {};
  const atBanks = touches("MXUs", "banks");
  const started = run.frames.slice(0, shown).filter((each) => each.who === frame.who).flatMap((each) => each.pairs);
  mark($("#host"), touches("host"));
  mark($("#car"), touches("CAR"), frame?.route === "CAR-CAR" ? frame.state : "");
  mark($("#pcie"), touches("host", "CAR") || frame?.route === "host-host");
  mark($("#ring"), touches("CAR") && (touches("MXUs") || touches("banks")));
  mark($("#bus"), touches("banks"));
  all(".pair").forEach((pair, number) =>
    mark(pair, touches("MXUs") && (!frame.pairs.length || started.includes(number)), frame?.state && `: ${frame.state}`),
  );
  all(".bank").forEach((bank, number) => {
    const roles = atBanks ? [number === src.bank && "read", number === dst.bank && frame.route === "MXUs-banks" && "write"] : [];
    const used = roles.filter(Boolean);
    mark(bank, used.length, used.length > 1 ? "both" : used[0]);
  });
  moveToken(frame);
}

// The token's way through the picture, and the arrow that it carries.
function way(frame) {
  const x = (parts, index) => all(parts).slice(0, index + 1).at(-1).dataset.x;
  const { src, dst } = frame.descriptors[0];
  const middle = frame.pairs.length === 1 ? x(".pair", frame.pairs[0]) : 300;
  return {
    "host-CAR": ["M180 36H335", "", " →"],
    "CAR-host": ["M335 36H180", "← "],
    "host-host": ["M165 36h1"],
    "CAR-CAR": ["M345 36h1"],
    "CAR-MXUs": [`M430 70V84H45V114H${frame.pairs.length ? middle : 530}`, "", " →"],
    "MXUs-CAR": ["M75 114H555V84", "", " ↑"],
    "MXUs-MXUs": [`M${middle} 114h1`],
    "MXUs-banks": [`M${x(".bank", src.bank)} 218H${x(".bank", dst.bank)}`],
    "banks-MXUs": [`M${x(".bank", src.bank)} 232V218`, "", " ↑"],
    "CAR-banks": ["M450 70V218", "", " ↓"],
    "banks-CAR": ["M450 218V84", "", " ↑"],
  }[frame.route];
}

function moveToken(frame) {
  cancelAnimationFrame(motion);
  const [path, before = "", after = ""] = frame ? way(frame) : ["M165 36h1"];
  const text = $("#token text");
  text.textContent = before + (frame ?? run.frames[0]).who + after;
  const width = text.getComputedTextLength() + 22;
  $("#token rect").setAttribute("width", width);
  $("#token rect").setAttribute("x", -width / 2);
  $("#way").setAttribute("d", path);
  const began = performance.now();
  const isStill = matchMedia("(prefers-reduced-motion: reduce)").matches;
  (function move() {
    const share = isStill ? 1 : Math.min((performance.now() - began) / MOVE_MS, 1);
    const { x, y } = $("#way").getPointAtLength(share * $("#way").getTotalLength());
    $("#token").setAttribute("transform", `translate(${x} ${y})`);
    if (share < 1) motion = requestAnimationFrame(move);
  })();
}

function drawDescriptors(frame) {
  const seen = [...run.descriptors, ...run.frames.slice(0, shown).flatMap((each) => each.descriptors)];
  const wide = (text) => element("span", { className: "wide" }, ` ${text}`);
  const cells = ({ address, region, bank, offset }) => {
    const [id, name] = region.split(" ");
    return [[id, wide(name)], [bank], [offset]].map((content) => element("td", { title: address }, ...content));
  };
  const rows = [...new Map(seen.map((each) => [each.name, each])).values()].map(({ name, opcode, src, dst }) => {
    const className = frame?.descriptors.some((each) => each.name === name) ? "active" : "";
    return element("tr", { className }, element("td", {}, element("b", {}, name), wide(opcode)), ...cells(src), ...cells(dst));
  });
  $("#descriptors tbody").replaceChildren(...rows);
}

function drawTimeline() {
  all("#bars > div, #scale").forEach((lane) => lane.replaceChildren());
  run.frames.slice(0, shown).forEach((frame, index) => {
    const place = (tag, [left, width], properties, ...children) => {
      const style = `left: ${left}%; width: ${width}%; --index: ${frame.row}`;
      return element(tag, { style, className: frame.tone, ariaCurrent: index + 1 === shown, ...properties }, ...children);
    };
    const title = `${frame.label} ${frame.who}: ${frame.duration} ns`;
    const bar = place("button", frame.stretched, { title, tabIndex: -1, onclick: () => jump(index + 1) }, frame.bar);
    bar.classList.toggle("instant", frame.duration === "0");
    $(`#bars [data-stage="${frame.stage}"]`).append(bar);
    $("#scale").append(place("i", frame.toScale, {}));
  });
  all("#timeline [data-stage]").forEach((lane) => {
    const rows = run.frames.slice(0, shown).map((frame) => (frame.stage === lane.dataset.stage ? frame.row + 1 : 1));
    lane.style.setProperty("--rows", Math.max(1, ...rows));
  });
  const bar = $('#bars [aria-current="true"]');
  const view = $("#stretched");
  view.scrollLeft = bar ? Math.min(bar.offsetLeft, bar.offsetLeft + bar.offsetWidth + 20 - view.clientWidth) : 0;
}

function setPlaying(isPlaying) {
  clearTimeout(playTimer);
  playTimer = null;
  $("#play").textContent = isPlaying ? "Pause" : "Play";
  if (!isPlaying) return;
  show(shown === run.frames.length ? 1 : shown + 1);
  // Playing stops at the end, and wherever there is a question to think about.
  if (shown === run.frames.length || (question() && !guesses.has(shown))) return setPlaying(false);
  playTimer = setTimeout(setPlaying, MOVE_MS + READ_MS_PER_CHARACTER * $("#sentence").textContent.length, true);
}

const turn = (by) => openLesson(course.lessons.indexOf(lesson) + by);
const actions = {
  restart: () => jump(0),
  back: () => jump(shown - 1),
  next: () => jump(shown + 1),
  play: () => setPlaying(!playTimer),
  onward: () => turn(1),
};
// A presenter's remote sends Page Up and Page Down.
const keys = {
  ArrowRight: actions.next,
  PageDown: actions.next,
  ArrowLeft: actions.back,
  PageUp: actions.back,
  Home: actions.restart,
  End: () => jump(Infinity),
  " ": actions.play,
  n: actions.onward,
  p: () => turn(-1),
  q: () => $("#asking").click(),
  ...Object.fromEntries([1, 2, 3, 4].map((number) => [number, () => guess(number - 1)])),
};

for (const [id, action] of Object.entries(actions)) $(`#${id}`).onclick = action;
$("#asking").onchange = drawQuestion;
$("#lesson").append(...course.lessons.map((each, index) => new Option(`${index + 1}. ${each.title}`)));
$("#lesson").onchange = (event) => openLesson(event.target.selectedIndex);
// After a click, space should play. It presses a button only if the keyboard went there, and never opens the list.
addEventListener("click", (event) => event.detail && event.target.closest("button, input")?.blur());
addEventListener("keydown", (event) => {
  const action = keys[event.key.length === 1 ? event.key.toLowerCase() : event.key];
  const pressesControl = event.key === " " && event.target.matches("button, input");
  if (!action || pressesControl || event.altKey || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  action();
});

const indexOf = (name) => course.lessons.findIndex((each) => each.name === name);
addEventListener("hashchange", () => openLesson(indexOf(location.hash.slice(1))));
openLesson([location.hash.slice(1), course.first].map(indexOf).find((index) => index >= 0));
