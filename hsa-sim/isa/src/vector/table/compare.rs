//! Comparisons. The low bits of an opcode are the set of relations for which it holds.

use super::builder::Table;
use crate::float::{F16, Float, is_in_class};
use crate::vector::lane::{Argument, LaneFn};
use crate::vector::opcode::Opcode;

const FLOAT_RELATIONS: [&str; 16] = [
    "f", "lt", "eq", "le", "gt", "lg", "ge", "o", "u", "nge", "nlg", "ngt", "nle", "neq", "nlt",
    "tru",
];
const INTEGER_RELATIONS: [&str; 8] = ["f", "lt", "eq", "le", "gt", "ne", "ge", "t"];

pub(super) fn add(t: &mut Table) {
    class(t, 16, "f32", is_in_class::<f32>);
    class(t, 18, "f64", is_in_class::<f64>);
    class(t, 20, "f16", is_in_class::<F16>);
    family(t, 32, "f16", &FLOAT_RELATIONS, F16::wide);
    family(t, 64, "f32", &FLOAT_RELATIONS, |x: f32| x);
    family(t, 96, "f64", &FLOAT_RELATIONS, |x: f64| x);
    family(t, 160, "i16", &INTEGER_RELATIONS, |x: i16| x);
    family(t, 168, "u16", &INTEGER_RELATIONS, |x: u16| x);
    family(t, 192, "i32", &INTEGER_RELATIONS, |x: i32| x);
    family(t, 200, "u32", &INTEGER_RELATIONS, |x: u32| x);
    family(t, 224, "i64", &INTEGER_RELATIONS, |x: i64| x);
    family(t, 232, "u64", &INTEGER_RELATIONS, |x: u64| x);
}

fn class<A>(t: &mut Table, number: u16, suffix: &str, test: impl LaneFn<A>) {
    for writes_exec in [false, true] {
        let name = name(writes_exec, "class", suffix);
        let opcode: &mut Opcode = t.add(number + u16::from(writes_exec), &name, test);
        opcode.denormals().writes_exec = writes_exec;
    }
}

fn family<T: Argument + 'static, Key: PartialOrd>(
    t: &mut Table,
    first: u16,
    suffix: &str,
    relations: &[&str],
    key: impl Fn(T) -> Key + Copy + Send + Sync + 'static,
) {
    for (set, relation) in (0..).zip(relations) {
        let [less, equal, greater, unordered] = [0, 1, 2, 3].map(|bit| set >> bit & 1 != 0);
        let test = move |a: T, b: T| {
            let (a, b) = (key(a), key(b));
            let ordered = (a < b) | (a == b) | (a > b);
            (a < b) & less | (a == b) & equal | (a > b) & greater | !ordered & unordered
        };
        for writes_exec in [false, true] {
            let number = first + set + 16 * u16::from(writes_exec);
            t.add_hot(number, &name(writes_exec, relation, suffix), test)
                .writes_exec = writes_exec;
        }
    }
}

fn name(writes_exec: bool, relation: &str, suffix: &str) -> String {
    [
        if writes_exec { "v_cmpx" } else { "v_cmp" },
        relation,
        suffix,
    ]
    .join("_")
}
