// When the element with the focus goes, a browser sends the keyboard back to the top of the page.

/** keepFocus gives the focus to the nearest thing around that element which is still there. */
export function keepFocus() {
  let around: Element[] = [];
  addEventListener('focusin', event => {
    around = event.composedPath().filter(target => target instanceof Element);
  });
  const usable = (element: Element) => element.isConnected && !element.matches(':disabled') && element.checkVisibility();
  new MutationObserver(records => {
    const [last] = around;
    if (!last || ![document.body, last].includes(document.activeElement ?? last)) return;
    // A row that changes places is taken out and put back, which drops the focus too.
    const moved = records.some(({removedNodes}) => [...removedNodes].some(node => node.contains(last)));
    if (usable(last) && !moved) return;
    const heir = around.find(element => element !== document.body && usable(element));
    if (!(heir instanceof HTMLElement)) return;
    if (heir.tabIndex < 0) heir.tabIndex = -1;
    heir.focus({preventScroll: true});
  }).observe(document.body, {childList: true, subtree: true, attributeFilter: ['disabled', 'hidden']});
}
