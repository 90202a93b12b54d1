import js from '@eslint/js';

// tsc reports undefined names, and knows the globals of k6, the browser and Node.
export default [js.configs.recommended, { rules: { 'no-undef': 'off' } }];
