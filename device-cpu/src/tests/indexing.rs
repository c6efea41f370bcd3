//! Reading and adding at indexes.

use demitasse_alloc::Heap;
use demitasse_core::device::Kind;
use demitasse_core::{DType, ErrorKind, Result, Tensor};

use super::scene::{Comparison, FLOATS, Scene, devices, values, with_context};

fn indexing(cases: u64, dtypes: &'static [DType], roundings: f64) -> Comparison {
    Comparison {
        cases,
        dtypes,
        kinds: |kind| matches!(kind, Kind::Index(_)),
        roundings,
        sums: true,
    }
}

fn indexes<'c>(scene: &mut Scene<'c>, dims: &[usize], below: usize) -> Result<Tensor<'c>> {
    let values: Vec<_> = (0..dims.iter().product())
        .map(|_: usize| scene.rng.usize(..below) as f64)
        .collect();
    let dtype = scene.pick(&[DType::I32, DType::I64]);
    scene.laid_out(dtype, dims, &values)
}

type Lookup<'c> = Box<dyn Fn(&Tensor<'c>) -> Result<Tensor<'c>> + 'c>;

/// A table, and a way to read it at random places.
fn lookup<'c>(scene: &mut Scene<'c>) -> Result<(Tensor<'c>, Lookup<'c>)> {
    let mut dims = scene.dims(1200, &[130, 4200]);
    let (table, axis) = (scene.tensor(&dims)?, scene.rng.usize(..dims.len()));
    let len = scene.pick(&[1, 2, 7]);
    let below = std::mem::replace(&mut dims[axis], len);
    if scene.rng.bool() {
        let index = indexes(scene, &dims, below)?;
        return Ok((
            table,
            Box::new(move |table| table.gather(axis as isize, &index)),
        ));
    }
    let index = indexes(scene, &[len], below)?;
    Ok((
        table,
        Box::new(move |table| table.index_select(axis as isize, &index)),
    ))
}

#[test]
fn every_dtype_is_gathered() {
    indexing(100, DType::ALL, 0.0).run(|scene| {
        let (table, read) = lookup(scene)?;
        scene.check(read(&table)?);
        Ok(())
    });
}

#[test]
fn gradients_add_where_indexes_repeat() {
    indexing(80, &FLOATS[1..3], 8.0).run(|scene| {
        let (table, read) = lookup(scene)?;
        scene.differentiate([table], |[table]| read(table))
    });
}

#[test]
fn the_last_of_repeated_indexes_is_scattered() {
    Comparison {
        kinds: Kind::is_fused,
        ..indexing(60, DType::ALL, 0.0)
    }
    .run(|scene| {
        let mut dims = scene.dims(300, &[130]);
        let (table, axis) = (scene.tensor(&dims)?, scene.rng.usize(..dims.len()));
        let below = std::mem::replace(&mut dims[axis], scene.pick(&[1, 2, 7]));
        let (index, source) = (indexes(scene, &dims, below)?, scene.tensor(&dims)?);
        scene.check(table.scatter(axis as isize, &index, &source)?);
        Ok(())
    });
}

#[test]
fn embeddings() {
    indexing(20, &FLOATS[1..3], 8.0).run(|scene| {
        let width = scene.pick(&[1, 15, 16, 100]);
        let (table, tokens) = (scene.tensor(&[9, width])?, indexes(scene, &[5, 11], 9)?);
        scene.differentiate([table], |[table]| table.embedding(&tokens))
    });
}

#[test]
fn an_index_out_of_range_is_an_error_that_changes_nothing() {
    for (cpu, bad) in devices()
        .iter()
        .flat_map(|cpu| [-1, 3, 1 << 32, i64::MIN].map(|bad| (cpu, bad)))
    {
        with_context(cpu, &Heap, |ctx| -> Result {
            let (table, index) = (ctx.ones([3, 20])?, ctx.from_slice(&[0, 2, bad], [3])?);
            let scattered = table.scatter(0, &index.view([3, 1])?, &table);
            for result in [
                table.embedding(&index),
                table.index_add(0, &index, &table),
                scattered,
            ] {
                assert_eq!(result.unwrap_err().kind(), ErrorKind::Index);
            }
            assert_eq!(values(&table), [1.0; 60]);
            Ok(())
        })
        .unwrap();
    }
}
