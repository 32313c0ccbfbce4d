// Ranks and completes the class names that are offered for a request.

const DIGIT_COUNT = 9;
const MIN_LIKELY_COUNT = 4;

const cleanName = (text) => text.normalize("NFC").trim();

/** Return a key shared by the names that differ only in case, spaces, hyphens or underscores. */
function foldName(name) {
  const key = name.normalize("NFKC").toLowerCase().replace(/\s+|\.$/g, "");
  // A hyphen beside a digit or at an end is significant, as in "-1" and "A-".
  return key.replace(/(?<=\p{L})[_-]+(?=\p{L})/gu, "") || name;
}

/** Return the member of `names` that is another spelling of `name`, unless `name` is a member. */
function findVariant(name, names) {
  const key = foldName(name);
  return names.includes(name) ? undefined : names.find((other) => foldName(other) === key);
}

class NameIndex {
  constructor({ classesByParent, annotations }, session) {
    this.classesByParent = new Map(classesByParent);
    this.earlierAnnotations = annotations;
    this.session = session;
  }

  /** List every name of `parent`, with `request`'s likely and new names in the first nine. */
  listNames({ parent, likelyClasses = [], neighbours = [] }) {
    const { annotations, history, labels, parents } = this.session;
    const listLabels = (rows) =>
      new Set(rows.filter((row) => row.parent === parent && row.label).map((row) => row.label));
    const [usedNames, earlierNames] = [annotations, this.earlierAnnotations].map(listLabels);
    const isNotRenamed = (name) => usedNames.has(name) || !earlierNames.has(name);
    const likelyNames = likelyClasses.filter(isNotRenamed);
    const knownNames = [...(this.classesByParent.get(parent) ?? []), ...earlierNames];
    const givenNames = new Set([...likelyNames, ...knownNames.filter(isNotRenamed)]);
    let newNames = [...usedNames].filter((name) => !givenNames.has(name));
    const likelyCount = Math.min(
      likelyNames.length,
      Math.max(DIGIT_COUNT - newNames.length, MIN_LIKELY_COUNT),
    );
    if (likelyCount + newNames.length > DIGIT_COUNT) {
      // Too few digits remain, so prefer the neighbours' names and then the most recent.
      const recentIds = history.map((step) => step.previousLabels[0][0]).reverse();
      const preferredNames = [...neighbours.map(({ id }) => id), ...recentIds]
        .filter((id) => parents.get(id) === parent)
        .map((id) => labels.get(id));
      newNames = [...preferredNames.filter((name) => newNames.includes(name)), ...newNames];
    }
    return [...new Set([...likelyNames.slice(0, likelyCount), ...newNames, ...givenNames])];
  }

  /** List the choices for the typed `text`. If `text` is not blank, Enter selects the first. */
  listChoices(request, text) {
    const names = this.listNames(request);
    const typedName = cleanName(text);
    if (!typedName) return { choices: names.map((name) => ({ name })) };
    const key = foldName(typedName);
    const variant = findVariant(typedName, names);
    const matches = [
      ...(variant === undefined ? [] : [variant]),
      typedName,
      ...names.filter((name) => foldName(name).startsWith(key)),
      ...names.filter((name) => foldName(name).includes(key)),
    ];
    const choices = [...new Set(matches)].map((name) => ({ name, isNew: !names.includes(name) }));
    return { choices, variant };
  }
}
