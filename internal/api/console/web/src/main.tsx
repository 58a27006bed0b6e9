import './style.css';
import {render} from 'preact';
import {App} from './app/app';
import {keepFocus} from './app/focus';

document.body.replaceChildren();
render(<App />, document.body);
keepFocus();
