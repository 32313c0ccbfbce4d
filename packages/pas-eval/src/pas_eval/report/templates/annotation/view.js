// Renders a session. Names reach the DOM only as text nodes and property values.

const MAX_CHOICE_COUNT = 60;
const MAX_OVERVIEW_ROWS = 4;
const OVERVIEW_COLUMNS = 125;

const getElement = (id) => document.getElementById(id);
const formatCount = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;
/** Quote `name`, and isolate its text direction from the sentence around it. */
const quoteName = (name) => `“\u2068${name}\u2069”`;
const describeLabel = (label) => (label === undefined ? "no answer" : label || "cannot tell");

function createElement(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

function showText(id, text) {
  Object.assign(getElement(id), { textContent: text, hidden: !text });
}

class View {
  constructor({ images }, session) {
    this.images = new Map(images);
    this.session = session;
    const count = session.requests.length;
    const rowCount = Math.min(Math.ceil(count / OVERVIEW_COLUMNS), MAX_OVERVIEW_ROWS);
    const overview = getElement("overview");
    overview.style.gridTemplateColumns = `repeat(${Math.ceil(count / rowCount)}, 1fr)`;
    overview.style.setProperty("--cell-height", rowCount > 1 ? "7px" : "12px");
    this.cells = session.requests.map(() => overview.appendChild(createElement("div")));
    document.querySelector("main").hidden = !count;
    if (/Mac|iP/.test(navigator.platform)) {
      for (const key of document.querySelectorAll(".shortcut")) {
        key.textContent = key.textContent.replace("Ctrl+", "⌘");
      }
    }
  }

  renderStatus() {
    const { requests, labels, index, history, unsavedCount, hasSavedFile } = this.session;
    const answers = requests.map(({ id }) => labels.get(id));
    const [labelledCount, blankCount] = [Boolean, (label) => label === ""].map(
      (predicate) => answers.filter(predicate).length,
    );
    const remainingCount = requests.length - labelledCount - blankCount;
    const position = `Photo ${index + 1} of ${requests.length}`;
    showText("position", requests.length ? position : "There are no photos to label");
    showText(
      "progress",
      `${labelledCount} labelled · ${blankCount} cannot tell · ${remainingCount} to go`,
    );
    const savedText = hasSavedFile ? "All saved" : "";
    showText("save-status", unsavedCount ? formatCount(unsavedCount, "unsaved change") : savedText);
    getElement("save-status").className = unsavedCount ? "warning" : "muted";
    document.title = `${unsavedCount ? "• " : ""}Label photos`;
    getElement("storage-warning").hidden = this.session.isStorageAvailable;
    getElement("completion").hidden = remainingCount > 0 || !unsavedCount;
    getElement("undo").disabled = !history.length;
    getElement("rename").disabled = ![...labels.values()].some(Boolean);
    getElement("previous").disabled = index === 0;
    getElement("next").disabled = index >= requests.length - 1;
    answers.forEach((label, cellIndex) => {
      Object.assign(this.cells[cellIndex], {
        className: label === undefined ? "" : label ? "labelled" : "cannot-tell",
        title: `${cellIndex + 1}. ${requests[cellIndex].parent}: ${describeLabel(label)}`,
        ariaCurrent: String(cellIndex === index),
      });
    });
  }

  renderPhotos() {
    const { request, labels } = this.session;
    showText("parent", request.parent || "No parent");
    showText("answer", labels.has(request.id) ? describeLabel(labels.get(request.id)) : "");
    getElement("photo").replaceChildren(this.#createPhoto(request.id));
    const figures = request.neighbours.map(({ id, label }) => {
      const text = labels.has(id) ? describeLabel(labels.get(id)) : label || "unlabelled";
      const className = labels.get(id) ? "annotated" : label && !labels.has(id) ? "" : "muted";
      const caption = createElement("figcaption", { className, title: text, dir: "auto" }, text);
      return createElement("figure", {}, this.#createPhoto(id), caption);
    });
    getElement("neighbours").replaceChildren(...figures);
  }

  /** Render `choices`, with the key of each from `getKey(index)`. */
  renderChoices(choices, selectedIndex, getKey) {
    const { request, labels } = this.session;
    const examples = this.#findExamples();
    const rows = choices.slice(0, MAX_CHOICE_COUNT).map(({ name, isNew }, index) =>
      createElement(
        "li",
        {
          id: `choice-${index}`,
          role: "option",
          title: name,
          className: name === labels.get(request.id) ? "current" : "",
          ariaSelected: String(index === selectedIndex),
        },
        createElement("kbd", {}, getKey(index)),
        createElement("span", { className: "name", dir: "auto" }, name),
        isNew ? createElement("small", { className: "muted" }, "new name") : "",
        examples.has(name) ? createElement("img", { src: examples.get(name), alt: "" }) : "",
      ),
    );
    getElement("choices").replaceChildren(...rows);
    getElement("name").setAttribute("aria-activedescendant", rows[selectedIndex]?.id ?? "");
    rows[Math.max(selectedIndex, 0)]?.scrollIntoView({ block: "nearest" });
  }

  /** Map each name of the current parent to another photo that has it, preferring a neighbour. */
  #findExamples() {
    const { request, requests, labels } = this.session;
    const siblings = requests.filter(({ parent }) => parent === request.parent);
    const candidates = [...request.neighbours, ...siblings, ...siblings.flatMap((row) => row.neighbours)];
    const examples = new Map();
    for (const { id, label } of candidates) {
      const name = labels.get(id) ?? label;
      if (id !== request.id && this.images.has(id) && !examples.has(name)) {
        examples.set(name, this.images.get(id));
      }
    }
    return examples;
  }

  #createPhoto(id) {
    return this.images.has(id)
      ? createElement("img", { className: "photo", src: this.images.get(id), alt: id, title: id })
      : createElement("div", { className: "photo missing", title: id, dir: "auto" }, id);
  }
}
