// Holds the labels and the undo history, and persists them in localStorage.

const MAX_UNDO_COUNT = 200;

class Session {
  /** The label of each answered id, including earlier rounds. "" means "cannot tell". */
  labels;
  /** The index of the current request. */
  index = 0;
  /** One {index, previousLabels} for each edit, oldest first. A null label means unanswered. */
  history = [];
  hasSavedFile = false;
  isStorageAvailable = true;
  #savedLabels;

  constructor({ requests, annotations, storageKey }) {
    this.requests = requests;
    this.storageKey = storageKey;
    this.parents = new Map([...annotations, ...requests].map(({ id, parent }) => [id, parent]));
    this.labels = new Map(annotations.map(({ id, label }) => [id, label]));
    this.#savedLabels = new Map(this.labels);
    this.index = Math.max(requests.findIndex(({ id }) => !this.labels.has(id)), 0);
    this.restore();
    this.#persist();
  }

  get request() {
    return this.requests[this.index];
  }

  /** Those of earlier rounds, then the answered requests in order. */
  get annotations() {
    return [...this.parents]
      .filter(([id]) => this.labels.has(id))
      .map(([id, parent]) => ({ id, parent, label: this.labels.get(id) }));
  }

  /** The number of ids whose label differs from that in the last saved file. */
  get unsavedCount() {
    const ids = [...this.parents.keys()];
    return ids.filter((id) => this.labels.get(id) !== this.#savedLabels.get(id)).length;
  }

  goTo(index) {
    this.index = Math.max(Math.min(index, this.requests.length - 1), 0);
    this.#persist();
  }

  /** Return the index of the next unanswered request, wrapping around, or -1. */
  findUnanswered() {
    const isUnanswered = ({ id }) => !this.labels.has(id);
    const later = this.requests.findIndex((row, index) => index > this.index && isUnanswered(row));
    return later >= 0 ? later : this.requests.findIndex(isUnanswered);
  }

  /** Assign `label` to all of `ids`, as one undo step. */
  setLabels(ids, label) {
    const previousLabels = ids.map((id) => [id, this.labels.get(id) ?? null]);
    this.history = [...this.history, { index: this.index, previousLabels }].slice(-MAX_UNDO_COUNT);
    for (const id of ids) this.labels.set(id, label);
    this.#persist();
  }

  undo() {
    const { index, previousLabels } = this.history.pop();
    for (const [id, label] of previousLabels) {
      if (label === null) this.labels.delete(id);
      else this.labels.set(id, label);
    }
    this.goTo(index);
  }

  markSaved() {
    this.#savedLabels = new Map(this.labels);
    this.hasSavedFile = true;
    this.#persist();
  }

  /** Load the stored state, unless it is absent, invalid or inaccessible. */
  restore({ keepIndex = false } = {}) {
    try {
      const state = JSON.parse(localStorage.getItem(this.storageKey));
      [this.labels, this.#savedLabels, this.history] = [
        new Map([...state.labels]),
        new Map([...state.savedLabels]),
        [...state.history],
      ];
      this.hasSavedFile = state.hasSavedFile;
      if (!keepIndex && this.requests[state.index]) this.index = state.index;
    } catch {
      // `#persist` detects whether storage is unavailable.
    }
  }

  #persist() {
    const { index, history, hasSavedFile } = this;
    const [labels, savedLabels] = [[...this.labels], [...this.#savedLabels]];
    try {
      const state = { index, history, hasSavedFile, labels, savedLabels };
      localStorage.setItem(this.storageKey, JSON.stringify(state));
      this.isStorageAvailable = true;
    } catch {
      this.isStorageAvailable = false;
    }
  }
}
