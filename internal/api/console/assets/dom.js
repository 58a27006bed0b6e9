// Building the page. Children that are strings become text nodes: nothing here can turn data into markup.

export function h(tag, properties = {}, ...children) {
  return build(document.createElement(tag), properties, children);
}

export function svg(tag, properties = {}, ...children) {
  return build(document.createElementNS('http://www.w3.org/2000/svg', tag), properties, children);
}

function build(element, properties, children) {
  for (const [name, value] of Object.entries(properties)) {
    if (name.startsWith('on')) element.addEventListener(name.slice(2), value);
    else if (value === true) element.setAttribute(name, '');
    else if (value !== false && value != null) element.setAttribute(name, value);
  }
  return fill(element, ...children);
}

// fill replaces an element's children. It skips false and null, so that a condition can stand in the list.
export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter(child => child !== false && child != null));
  return element;
}

export const button = (label, onclick, properties = {}) => h('button', {type: 'button', onclick, ...properties}, label);
export const badge = (kind, text) => h('span', {class: `badge ${kind}`}, text);
export const empty = text => h('p', {class: 'empty'}, text);
export const card = (title, ...children) => h('section', {class: 'card'}, title && h('h2', {}, title), children);

export function problem(error) {
  const denied = error.message.includes('permission denied');
  const sentence = error.message.replace(/^(?:etcdserver|quoin): (?:mvcc: )?(.)/, (_, first) => first.toUpperCase());
  return h('p', {class: 'notice bad', role: 'alert'}, denied ? 'Your user has no permission for this.' : sentence);
}

// attempt runs work, and shows its failure in place, unless the user has merely gone elsewhere.
export async function attempt(place, work) {
  try {
    await work();
  } catch (error) {
    if (error.name !== 'AbortError') fill(place, problem(error));
  }
}

// table takes columns as titles; one that begins with a space holds numbers.
export function table(columns, rows) {
  const kind = i => columns[i].startsWith(' ') && 'number';
  return h('div', {class: 'scroll'}, h('table', {},
    h('thead', {}, h('tr', {}, columns.map((title, i) => h('th', {scope: 'col', class: kind(i)}, title.trim())))),
    h('tbody', {}, rows.map(cells => h('tr', {}, cells.map((cell, i) => h('td', {class: kind(i)}, cell)))))));
}

// choice is a row of buttons of which one is pressed.
export function choice(label, options, chosen, onchange) {
  const buttons = options.map(option => button(option, () => {
    buttons.forEach((b, i) => b.setAttribute('aria-pressed', options[i] === option));
    onchange(option);
  }, {'aria-pressed': String(option === chosen)}));
  return h('div', {class: 'choice', role: 'group', 'aria-label': label}, buttons);
}

// ask shows a form in a dialog, and closes it once submit has succeeded.
export function ask(title, fields, action, submit, kind = 'primary') {
  const failure = h('div');
  const dialog = h('dialog', {'aria-label': title, onclose: () => dialog.remove()},
    h('form', {
      onsubmit(event) {
        event.preventDefault();
        attempt(failure, async () => {
          await submit();
          dialog.close();
        });
      },
    }, h('h2', {}, title), fields, failure,
    h('div', {class: 'row end'}, button('Cancel', () => dialog.close()), h('button', {class: kind}, action))));
  document.body.append(dialog);
  dialog.showModal();
}

// A Task is work that the next of its kind, or the end of the page, calls off.
export class Task {
  #current = new AbortController();
  constructor(pageSignal) { this.pageSignal = pageSignal; }

  restart() {
    this.#current.abort();
    this.#current = new AbortController();
    return AbortSignal.any([this.pageSignal, this.#current.signal]);
  }
}

export function sleep(milliseconds, signal) {
  return new Promise((resolve, reject) => {
    signal.throwIfAborted();
    const abort = () => { clearTimeout(timer); reject(signal.reason); };
    const timer = setTimeout(() => { signal.removeEventListener('abort', abort); resolve(); }, milliseconds);
    signal.addEventListener('abort', abort, {once: true});
  });
}
