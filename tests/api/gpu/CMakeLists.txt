tilewright_tests(api_gpu tilewright::tilewright tilewright_ops)
