// The dialog that replaces a name on every photo that has it, including earlier rounds.

/** One {parent, label, ids} for each option of the dialog. */
let nameGroups = [];

const getSelectedGroup = () => nameGroups[getElement("old-name").selectedIndex];
const listGroupsNamed = (label) => nameGroups.filter((group) => group.label === label);

function openRenameDialog() {
  const groups = new Map();
  for (const { id, parent, label } of session.annotations.filter((row) => row.label)) {
    const key = JSON.stringify([parent, label]);
    if (!groups.has(key)) groups.set(key, { parent, label, ids: [] });
    groups.get(key).ids.push(id);
  }
  if (!groups.size) return;
  nameGroups = [...groups.keys()].sort(new Intl.Collator().compare).map((key) => groups.get(key));
  const options = nameGroups.map(({ parent, label, ids }) => {
    const text = `${parent && `${parent} › `}${label} (${formatCount(ids.length, "photo")})`;
    return createElement("option", {}, text);
  });
  getElement("old-name").replaceChildren(...options);
  const preferredIds = [session.request?.id, session.history.at(-1)?.previousLabels[0][0]];
  const indices = preferredIds.map((id) => nameGroups.findIndex(({ ids }) => ids.includes(id)));
  getElement("old-name").selectedIndex = indices.find((index) => index >= 0) ?? 0;
  resetRenameFields();
  getElement("rename-dialog").showModal();
  getElement("new-name").focus();
  getElement("new-name").select();
}

function resetRenameFields() {
  const { label } = getSelectedGroup();
  getElement("new-name").value = label;
  getElement("all-parents").checked = false;
  getElement("all-parents-label").hidden = listGroupsNamed(label).length < 2;
  updateRenameWarning();
}

function updateRenameWarning() {
  const { parent, label } = getSelectedGroup();
  const name = cleanName(getElement("new-name").value);
  const otherNames = nameIndex.listNames({ parent }).filter((other) => other !== label);
  const variant = findVariant(name, otherNames);
  const mergeText = otherNames.includes(name) ? `These photos will join ${quoteName(name)}.` : "";
  showText("rename-warning", variant === undefined ? mergeText : formatVariantWarning(variant));
}

function applyRename() {
  const group = getSelectedGroup();
  const name = cleanName(getElement("new-name").value);
  if (name === group.label) return;
  const groups = getElement("all-parents").checked ? listGroupsNamed(group.label) : [group];
  const ids = groups.flatMap((member) => member.ids);
  session.setLabels(ids, name);
  showMessage(`Renamed ${formatCount(ids.length, "photo")} to ${quoteName(name)}.`);
  renderPage();
}

getElement("old-name").addEventListener("change", resetRenameFields);
getElement("new-name").addEventListener("input", updateRenameWarning);
getElement("rename-cancel").addEventListener("click", () => getElement("rename-dialog").close());
getElement("rename-form").addEventListener("submit", applyRename);
