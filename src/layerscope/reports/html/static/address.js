// Keeps what the page shows in its address, as in `#layers&network=1&by=op`, so that a view can be linked to.

/** `section` is the first part, if that has no value. */
export function readAddress() {
  const parts = [...new URLSearchParams(location.hash.slice(1))];
  const section = parts[0]?.[1] === "" ? parts.shift()[0] : "";
  return { ...Object.fromEntries(parts), section };
}

/** Empty values are left out. */
export function addressOf({ section, ...values }) {
  const query = new URLSearchParams(Object.entries(values).filter(([, value]) => value !== ""));
  return `#${[section, query.toString()].filter(Boolean).join("&")}`;
}
