// Connects the keyboard and the pointer to the session. The name field keeps the focus.

const task = JSON.parse(getElement("task").textContent);
getElement("task").remove();
const session = new Session(task);
const nameIndex = new NameIndex(task, session);
const view = new View(task, session);
const nameField = getElement("name");
let choices = [];
let selectedIndex = -1;

const showMessage = (text) => (getElement("message").textContent = text);
const formatVariantWarning = (name) => `This differs from ${quoteName(name)} only in case or spacing.`;

/** Return the index of the choice that Tab copies to the field, or -1. */
function findCompletion() {
  const typedName = cleanName(nameField.value);
  const isCompletion = ({ name }, index) => index >= selectedIndex && name !== typedName;
  // Once the field holds a known name, Tab moves the focus again.
  const isComplete = choices[selectedIndex]?.name === typedName && !choices[selectedIndex].isNew;
  return typedName && !isComplete ? choices.findIndex(isCompletion) : -1;
}

function renderChoices() {
  const completionIndex = findCompletion();
  view.renderChoices(choices, selectedIndex, (index) => {
    if (index === selectedIndex) return "Enter";
    if (index === completionIndex) return "Tab";
    return !nameField.value && index < DIGIT_COUNT ? String(index + 1) : "";
  });
}

function updateChoices() {
  const result = nameIndex.listChoices(session.request, nameField.value);
  choices = result.choices.slice(0, MAX_CHOICE_COUNT);
  selectedIndex = cleanName(nameField.value) ? 0 : -1;
  showText("name-warning", result.variant === undefined ? "" : formatVariantWarning(result.variant));
  renderChoices();
}

function setNameText(text) {
  nameField.value = text;
  updateChoices();
}

function renderPage() {
  view.renderStatus();
  if (!session.request) return;
  view.renderPhotos();
  setNameText("");
  nameField.focus({ preventScroll: true });
}

function goTo(index) {
  session.goTo(index);
  renderPage();
}

function goToUnanswered(fallbackIndex) {
  const index = session.findUnanswered();
  goTo(index >= 0 ? index : fallbackIndex);
}

function submitLabel(label) {
  session.setLabels([session.request.id], label);
  showMessage(`Photo ${session.index + 1}: ${label ? quoteName(label) : "cannot tell"}`);
  goToUnanswered(session.index + 1);
}

function undoEdit() {
  if (!session.history.length) return;
  session.undo();
  showMessage("Undid the last change.");
  renderPage();
}

function saveFile() {
  const { annotations } = session;
  const href = URL.createObjectURL(new Blob([formatCsv(annotations)], { type: "text/csv" }));
  createElement("a", { href, download: "annotations.csv" }).click();
  session.markSaved();
  showMessage(`Sent annotations.csv, with ${formatCount(annotations.length, "row")}, to your downloads.`);
  view.renderStatus();
}

/** Return the action of a key press, or `undefined` to leave the key to the browser. */
function findKeyAction(event) {
  const { key, target, repeat } = event;
  const isEmpty = !nameField.value;
  const ignoreRepeats = (action) => (repeat ? () => {} : action);
  if (event.altKey) return;
  if (event.ctrlKey || event.metaKey) {
    // On a non-Latin layout, `key` is not the letter of the shortcut.
    const letter = /^[ -~]$/.test(key) ? key.toUpperCase() : event.code.replace("Key", "");
    if (letter === "S") return ignoreRepeats(saveFile);
    return letter === "Z" && isEmpty && !event.shiftKey ? ignoreRepeats(undoEdit) : undefined;
  }
  if (key === "F2") return openRenameDialog;
  if (!session.request || (target.matches("button") && ["Enter", " "].includes(key))) return;
  if (key === "Escape") return renderPage;
  if (key === "Enter" && selectedIndex >= 0) {
    return ignoreRepeats(() => submitLabel(choices[selectedIndex].name));
  }
  if (key === "Tab" && !event.shiftKey && target === nameField && findCompletion() >= 0) {
    return () => setNameText(choices[findCompletion()].name);
  }
  if ((key === "ArrowDown" || key === "ArrowUp") && choices.length) {
    return () => {
      const index = selectedIndex + (key === "ArrowDown" ? 1 : -1);
      selectedIndex = Math.max(Math.min(index, choices.length - 1), 0);
      renderChoices();
    };
  }
  if (!isEmpty) return;
  if (key === "ArrowLeft") return () => goTo(session.index - 1);
  if (key === "ArrowRight") return () => goTo(session.index + 1);
  if (key === "Home") return () => goTo(0);
  if (key === "End") return () => goToUnanswered(session.requests.length - 1);
  if (key === "0" || key === "?") return ignoreRepeats(() => submitLabel(""));
  if (/^[1-9]$/.test(key)) {
    return ignoreRepeats(() => choices[key - 1] && submitLabel(choices[key - 1].name));
  }
}

document.addEventListener("keydown", (event) => {
  // Safari ends a composition before its last keydown, which has the `keyCode` 229.
  if (event.isComposing || event.keyCode === 229 || document.querySelector("dialog[open]")) return;
  const action = findKeyAction(event);
  if (action) {
    event.preventDefault();
    action();
  } else if (/^\S$/u.test(event.key) && !event.ctrlKey && !event.metaKey) {
    nameField.focus();
  }
});

nameField.addEventListener("input", updateChoices);

const clickHandlers = {
  undo: undoEdit,
  save: saveFile,
  rename: openRenameDialog,
  previous: () => goTo(session.index - 1),
  next: () => goTo(session.index + 1),
  "cannot-tell": () => submitLabel(""),
  overview: ({ target }) => view.cells.includes(target) && goTo(view.cells.indexOf(target)),
  choices: ({ target, detail }) => {
    // The second click of a double click would label the next photo.
    if (target.closest("li") && detail < 2) submitLabel(target.closest("li").title);
  },
};
for (const [id, handler] of Object.entries(clickHandlers)) {
  getElement(id).addEventListener("click", handler);
  getElement(id).addEventListener("mousedown", (event) => event.preventDefault());
}

const zoomDialog = getElement("zoom-dialog");
document.querySelector("main").addEventListener("click", ({ target }) => {
  if (!target.matches("img.photo")) return;
  zoomDialog.replaceChildren(target.cloneNode());
  zoomDialog.showModal();
});
zoomDialog.addEventListener("click", () => zoomDialog.close());
for (const dialog of document.querySelectorAll("dialog")) {
  dialog.addEventListener("close", () => nameField.focus());
}

// Without this, a second tab of the page would overwrite the first tab's work.
window.addEventListener("storage", ({ key }) => {
  if (key !== session.storageKey) return;
  session.restore({ keepIndex: true });
  renderPage();
});
window.addEventListener("beforeunload", (event) => {
  if (session.unsavedCount && !session.isStorageAvailable) event.preventDefault();
});

renderPage();
