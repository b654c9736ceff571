/** Gives a change as JSON, which is written once however many watches carry it. */
export function serialisedOnce<T extends object>(toValue: (change: T) => object): (change: T) => string {
  const texts = new WeakMap<T, string>();
  return (change) => {
    let text = texts.get(change);
    if (text === undefined) {
      text = JSON.stringify(toValue(change));
      texts.set(change, text);
    }
    return text;
  };
}
