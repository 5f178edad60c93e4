//! A line of `rows.txt`, and the work that it names.

use std::hint::black_box;

use crate::{convolution, lstm, machine, multiscale, pixels, video};

/// One iteration of a row's work.
pub type Step = Box<dyn FnMut()>;

/// A kind of work, a size such as `8x3x32x32`, and words that are flags or `key=value`.
pub struct Row<'a> {
    kind: &'a str,
    pub(crate) size: Vec<usize>,
    words: Vec<&'a str>,
}

impl<'a> Row<'a> {
    /// It panics on a line with no kind or size.
    pub fn parse(line: &'a str) -> Self {
        let words: Vec<_> = line.split_whitespace().collect();
        Self { kind: words[0], size: numbers(words[1]), words }
    }

    /// Builds the row's inputs and any model.
    pub fn build(&self) -> Step {
        match self.kind {
            "loss" => pixels::loss(self),
            "metric" => pixels::metric(self),
            "conv" => convolution::layer(self),
            "generator" => multiscale::generator(self),
            "discriminator" => multiscale::discriminator(self),
            "adversarial" => multiscale::adversarial(self),
            "lstm" => lstm::composite(self),
            "flow" => video::flow(self),
            "decode" => video::decode(self),
            "percepts" => video::percepts(self),
            "multiply" => machine::multiply(self),
            "stream" => machine::stream(self),
            kind => panic!("there is no kind of row called {kind}"),
        }
    }

    pub(crate) fn has(&self, flag: &str) -> bool {
        self.words.contains(&flag)
    }

    pub(crate) fn get(&self, key: &str) -> Option<&'a str> {
        self.words.iter().find_map(|word| word.strip_prefix(key)?.strip_prefix('='))
    }

    pub(crate) fn number(&self, key: &str) -> Option<usize> {
        Some(numbers(self.get(key)?)[0])
    }

    /// The size as `[batch, channel, height, width]`.
    pub(crate) fn images(&self) -> [usize; 4] {
        self.size[..].try_into().expect("a size of four numbers")
    }
}

pub(crate) fn numbers(text: &str) -> Vec<usize> {
    text.split('x').map(|number| number.parse().expect("numbers joined by x")).collect()
}

/// A step whose result the compiler cannot discard.
pub(crate) fn step<T>(mut work: impl FnMut() -> T + 'static) -> Step {
    Box::new(move || drop(black_box(work())))
}
